//! A client that the app names itself: in a direct call, an override or a `key_by`.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use smallvec::{SmallVec, smallvec};

use super::{Caller, StoredClient};

/// The values that name one client of a limit.
///
/// Methods take anything that is [`ToKey`], so this type is needed only for [`Key::via`]. Values
/// are matched to the limit's `key` in the order in which it lists its sources, `key_by` last:
///
/// | The limit has | Name a client with |
/// |---|---|
/// | `key = "ip"` | an `IpAddr`, or text that spells one |
/// | `key = "api_key\|ip"` | the [`Caller`] or its id (not the API key), or an address |
/// | `key = "tenant+path(id)"` | `("acme", 7)` |
/// | `key = "ip", key_by = form.email` | `(address, "ann@example.com")` |
/// | `key = "user\|tenant"` | `"ann"`, or `Key::via("tenant", "acme")` |
/// | `key = "global"` | `()` |
///
/// A `limit!` with no `key` takes any values, so one that is only checked directly needs none. For
/// any other limit, `peek`, `reset`, `unban` and overrides fail on values that no request could
/// have. A direct check counts those as `key_by` values.
///
/// In JSON a key is a string, a number, an array of those, or `{"via": "tenant", "key": "acme"}`.
/// `{"hash": "…"}` names a client by the hash that a list of overrides or of top clients gives.
#[derive(Clone, Default)]
pub struct Key {
    pub(super) values: SmallVec<[Value; 1]>,
    pub(super) via: Option<Box<str>>,
    /// In place of values, for a client of which only the hash is known.
    pub(super) stored: Option<Box<Stored>>,
}

#[derive(Clone)]
pub(super) struct Stored {
    pub(super) client: StoredClient,
    /// What a list calls it.
    pub(super) name: Option<Box<str>>,
}

#[derive(Clone)]
pub(super) enum Value {
    Address(IpAddr),
    Text(String),
    Caller(Box<Caller>),
}

/// Something that names a client: text, an integer, an address, a [`Caller`], or a tuple or
/// `Option` of those.
#[diagnostic::on_unimplemented(
    note = "pass `value.to_string()`, or implement `ToKey` for the type"
)]
pub trait ToKey {
    /// The key that this stands for.
    fn to_key(&self) -> Key;
}

impl Key {
    /// Picks one alternative of the limit's `key`, as it is written there.
    pub fn via(alternative: &str, key: impl ToKey) -> Self {
        Self { via: Some(alternative.into()), ..key.to_key() }
    }

    pub(crate) fn of_stored(client: StoredClient, name: Option<Box<str>>) -> Self {
        Self { stored: Some(Box::new(Stored { client, name })), ..Self::default() }
    }

    fn of(value: Value) -> Self {
        Self { values: smallvec![value], via: None, stored: None }
    }

    pub(super) fn text(text: &(impl Display + ?Sized)) -> Self {
        Self::of(Value::Text(text.to_string()))
    }

    pub(crate) fn and(mut self, other: Self) -> Self {
        self.values.extend(other.values);
        self
    }

    /// Whether any value is the name of a hidden one, such as `#8cf9e86d`, or ends with that.
    #[cfg(feature = "admin")]
    pub(crate) fn has_hidden_name(&self) -> bool {
        self.values
            .iter()
            .any(|value| value.text().rsplit(" + ").next().is_some_and(super::is_hidden_name))
    }

    pub(super) fn caller(&self) -> Option<&Caller> {
        self.values.iter().find_map(|value| match value {
            Value::Caller(caller) => Some(&**caller),
            _ => None,
        })
    }
}

impl Value {
    pub(super) fn address(&self, parse: impl Fn(&str) -> Option<IpAddr>) -> Option<IpAddr> {
        match self {
            Self::Address(address) => Some(*address),
            // A 64-bit hardware id would read as IPv6, and be grouped with its neighbours.
            Self::Text(text) if text.split(':').all(|group| group.trim().len() == 2) => None,
            Self::Text(text) => parse(text.trim()),
            Self::Caller(_) => None,
        }
    }

    pub(super) fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Address(address) => address.to_string().into(),
            Self::Text(text) => text.into(),
            Self::Caller(caller) => (&caller.id).into(),
        }
    }

    pub(super) fn is_blank(&self) -> bool {
        !matches!(self, Self::Address(_)) && self.text().trim().is_empty()
    }
}

/// Leaves out the values, which identify a person.
impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}

macro_rules! to_key {
    ($($($type:ty),+ => |$this:ident| $key:expr;)*) => {$($(
        impl ToKey for $type {
            fn to_key(&self) -> Key {
                let $this = self;
                $key
            }
        }
    )+)*};
}

to_key! {
    str, String, Box<str>, Arc<str>, Cow<'_, str> => |text| Key::of(Value::Text(text[..].into()));
    u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize => |number| Key::text(number);
    Ipv4Addr, Ipv6Addr => |address| IpAddr::from(*address).to_key();
    IpAddr => |address| Key::of(Value::Address(*address));
    SocketAddr => |socket| socket.ip().to_key();
    Caller => |caller| Key::of(Value::Caller(Box::new(caller.clone())));
    Key => |key| key.clone();
}

impl ToKey for () {
    fn to_key(&self) -> Key {
        Key::default()
    }
}

impl<T: ToKey + ?Sized> ToKey for &T {
    fn to_key(&self) -> Key {
        T::to_key(self)
    }
}

/// `None` is a blank value.
impl<T: ToKey> ToKey for Option<T> {
    fn to_key(&self) -> Key {
        self.as_ref().map_or_else(|| "".to_key(), T::to_key)
    }
}

impl<A: ToKey, B: ToKey> ToKey for (A, B) {
    fn to_key(&self) -> Key {
        self.0.to_key().and(self.1.to_key())
    }
}

impl<A: ToKey, B: ToKey, C: ToKey> ToKey for (A, B, C) {
    fn to_key(&self) -> Key {
        (&self.0, &self.1).to_key().and(self.2.to_key())
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a key is a string, a number, an array, or `via` and `key`")]
        enum Written {
            Text(String),
            Unsigned(u64),
            Signed(i64),
            Combined(Vec<Key>),
            Via { via: String, key: Key },
            Stored { hash: StoredClient, name: Option<Box<str>> },
        }
        Ok(match Written::deserialize(deserializer)? {
            Written::Text(text) => text.to_key(),
            Written::Unsigned(number) => number.to_key(),
            Written::Signed(number) => number.to_key(),
            Written::Combined(keys) => keys.into_iter().fold(Self::default(), Self::and),
            Written::Stored { hash, name } => Self::of_stored(hash, name),
            Written::Via { via, key } => Self::via(&via, key),
        })
    }
}
