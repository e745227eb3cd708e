//! Turns the values that identify a client into its hash. This is part of the stored format.

use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::limit::Source;

/// How many leading bits of an IPv6 address tell clients apart.
#[derive(Clone, Copy)]
pub(crate) struct Grouping(u8);

impl Grouping {
    pub(crate) const DEFAULT_BITS: u8 = 64;

    pub(crate) fn new(bits: u8) -> Option<Self> {
        (1..=128).contains(&bits).then_some(Self(bits))
    }

    /// Whether the range is exactly one client.
    pub(super) fn is_one_client(self, range: ipnet::IpNet) -> bool {
        range.prefix_len() >= if range.addr().is_ipv4() { 32 } else { self.0 }
    }

    /// The addresses that are one client with this one.
    pub(super) fn range(self, address: IpAddr) -> ipnet::IpNet {
        match canonical(address) {
            v4 @ IpAddr::V4(_) => v4.into(),
            v6 => ipnet::IpNet::new(v6, self.0).map_or(v6.into(), |range| range.trunc()),
        }
    }

    fn network(self, address: IpAddr) -> Ipv6Addr {
        match canonical(address) {
            IpAddr::V4(v4) => v4.to_ipv6_mapped(),
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() & (u128::MAX << (128 - self.0))),
        }
    }
}

/// Unwraps an IPv4 address that arrived inside an IPv6 one, mapped or through NAT64. Grouped as
/// IPv6, all such clients would share one budget.
pub(super) fn canonical(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            let [.., a, b, c, d] = v6.octets();
            IpAddr::from([a, b, c, d])
        }
        other => other.to_canonical(),
    }
}

/// The hash of everything that identifies a client. The default is everyone: `global`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Client(pub(crate) Digest);

/// A client as the store knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct StoredClient(pub(crate) Digest);

/// The hash of the builder's `key_secret`, if it has one.
#[derive(Clone, Copy, Default)]
pub(crate) struct KeySecret(Option<Digest>);

impl KeySecret {
    pub(crate) fn new(secret: &[u8]) -> Self {
        Self(Some(Digest::default().then("key_secret", secret)))
    }

    /// The secret goes in last. Were it first, the stored hash of an address would be all that
    /// anyone needs to confirm a guess at the email that is combined with it.
    #[inline]
    pub(crate) fn conceal(self, client: Client) -> StoredClient {
        StoredClient(match self.0 {
            Some(secret) if client != Client::default() => secret.then("client", &client.0.bytes()),
            _ => client.0,
        })
    }
}

impl Client {
    #[must_use]
    #[inline]
    pub(crate) fn and_address(self, address: IpAddr, grouping: Grouping) -> Self {
        Self(self.0.then("ip", &grouping.network(address).octets()))
    }

    /// `None` if the value is blank.
    #[inline]
    pub(crate) fn and_text(self, source: Source, value: &[u8]) -> Option<Self> {
        let value = Some(value.trim_ascii()).filter(|value| !value.is_empty())?;
        let named = source.argument().map_or(self.0, |name| self.0.then("name", name.as_bytes()));
        Some(Self(named.then(source.word(), value)))
    }

    #[must_use]
    pub(super) fn and_chosen_address(self, address: IpAddr, grouping: Grouping) -> Self {
        Self(self.0.then("key_by ip", &grouping.network(address).octets()))
    }

    /// A value that the app chose. An email address is the same in any letter case, or a guesser
    /// would get a fresh login budget for each spelling.
    #[must_use]
    pub(crate) fn and_chosen(self, value: &str) -> Self {
        let value = value.trim();
        Self(if value.contains('@') {
            self.0.then("key_by", value.to_lowercase().as_bytes())
        } else {
            self.0.then("key_by", value.as_bytes())
        })
    }
}
