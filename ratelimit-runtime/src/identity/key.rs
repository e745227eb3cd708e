//! A client that the app names itself: in a direct call, an override or a `key_by`.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use smallvec::{SmallVec, smallvec};

use super::{Caller, Client, Grouping, forwarded};
use crate::error::Error;
use crate::limit::{Limit, Source};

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
/// A value that fits no source counts as a `key_by` value, so a `limit!` that is only checked
/// directly needs no `key`.
///
/// In JSON a key is a string, a number, an array of those, or `{"via": "tenant", "key": "acme"}`.
#[derive(Clone, Default)]
pub struct Key {
    values: SmallVec<[Value; 1]>,
    via: Option<Box<str>>,
}

#[derive(Clone)]
enum Value {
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

    fn of(value: Value) -> Self {
        Self { values: smallvec![value], via: None }
    }

    fn text(text: &(impl Display + ?Sized)) -> Self {
        Self::of(Value::Text(text.to_string()))
    }

    fn and(mut self, other: Self) -> Self {
        self.values.extend(other.values);
        self
    }

    pub(crate) fn plan(&self) -> Option<&str> {
        self.values.iter().find_map(|value| match value {
            Value::Caller(caller) => caller.plan.as_deref(),
            _ => None,
        })
    }

    /// Adds this to `client` as its `key_by`. `None` if any of it is blank.
    pub(crate) fn extend(&self, client: Client, grouping: Grouping) -> Option<Client> {
        let blank =
            |value: &Value| !matches!(value, Value::Address(_)) && value.text().trim().is_empty();
        (!self.values.iter().any(blank)).then(|| chosen(client, &self.values, grouping))
    }

    /// The client that a request with these values would be counted as.
    pub(crate) fn client(&self, limit: Limit, grouping: Grouping) -> Client {
        let declared = &limit.0.declared;
        let key_by = declared.key_by.is_some();
        let alternatives = declared.alternatives(key_by || self.values.len() > 1);
        let named = || alternatives.iter().filter(|sources| self.is_via(sources) != Some(false));
        // Text fits any other source too, so an address must try `ip` first.
        let by_address = named().filter(|sources| sources.contains(&Source::Ip));
        by_address
            .chain(named())
            .find_map(|sources| self.fit(sources, key_by, grouping))
            .unwrap_or_else(|| chosen(Client::default(), &self.values, grouping))
    }

    /// Fails if `via` names no alternative of the limit.
    pub(crate) fn check_via(&self, limit: Limit) -> Result<(), Error> {
        let alternatives = limit.0.declared.alternatives(false);
        if alternatives.iter().any(|sources| self.is_via(sources) != Some(false)) {
            return Ok(());
        }
        Err(Error::invalid(format!("`via` must be one of `{}`, the key of {limit}", limit.key())))
    }

    fn is_via(&self, sources: &[Source]) -> Option<bool> {
        let via: String = self.via.as_ref()?.split_whitespace().collect();
        Some(via.eq_ignore_ascii_case(&Source::spell(sources)))
    }

    fn fit(&self, sources: &[Source], key_by: bool, grouping: Grouping) -> Option<Client> {
        let (mut client, mut values) = (Client::default(), &self.values[..]);
        for (index, &source) in sources.iter().enumerate() {
            let (value, rest) = values.split_first()?;
            client = match (source, value) {
                (Source::Ip, _) => client.and_address(value.address(forwarded::address)?, grouping),
                (Source::Tenant, Value::Caller(caller)) => {
                    client.and_text(source, caller.tenant.as_ref()?.as_bytes())?
                }
                _ => client.and_text(source, value.text().as_bytes())?,
            };
            // One caller stands for both sides of `tenant+user`.
            let next_is_callers = matches!(
                sources.get(index + 1),
                Some(Source::ApiKey | Source::User | Source::Tenant)
            );
            if !(matches!(value, Value::Caller(_)) && next_is_callers) {
                values = rest;
            }
        }
        match (values, sources) {
            ([], _) if key_by => None,
            // `global` is one budget, whoever is named.
            ([_], []) if !key_by => Some(client),
            _ => Some(chosen(client, values, grouping)),
        }
    }
}

fn chosen(client: Client, values: &[Value], grouping: Grouping) -> Client {
    values.iter().fold(client, |client, value| match value.address(|text| text.parse().ok()) {
        Some(address) => client.and_chosen_address(address, grouping),
        None => client.and_chosen(&value.text()),
    })
}

impl Value {
    fn address(&self, parse: fn(&str) -> Option<IpAddr>) -> Option<IpAddr> {
        match self {
            Self::Address(address) => Some(*address),
            // A 64-bit hardware id would read as IPv6, and be grouped with its neighbours.
            Self::Text(text) if text.split(':').all(|group| group.trim().len() == 2) => None,
            Self::Text(text) => parse(text.trim()),
            Self::Caller(_) => None,
        }
    }

    fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Address(address) => address.to_string().into(),
            Self::Text(text) => text.into(),
            Self::Caller(caller) => (&caller.id).into(),
        }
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
        }
        Ok(match Written::deserialize(deserializer)? {
            Written::Text(text) => text.to_key(),
            Written::Unsigned(number) => number.to_key(),
            Written::Signed(number) => number.to_key(),
            Written::Combined(keys) => keys.into_iter().fold(Self::default(), Self::and),
            Written::Via { via, key } => Self::via(&via, key),
        })
    }
}

/// The value of a `key_by`. Method lookup on `&KeyBy` tries [`ByToKey`] before [`ByDisplay`],
/// so that ids of any printable type work too.
#[allow(missing_debug_implementations, reason = "the value identifies a person")]
pub struct KeyBy<'a, T: ?Sized>(pub &'a T);

/// See [`KeyBy`].
pub trait ByToKey {
    /// The key.
    fn key(&self) -> Key;
}

impl<T: ToKey + ?Sized> ByToKey for KeyBy<'_, T> {
    fn key(&self) -> Key {
        self.0.to_key()
    }
}

/// See [`KeyBy`].
pub trait ByDisplay {
    /// The key.
    fn key(&self) -> Key;
}

impl<T: Display + ?Sized> ByDisplay for &KeyBy<'_, T> {
    fn key(&self) -> Key {
        Key::text(self.0)
    }
}
