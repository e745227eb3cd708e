//! The other end of a request's connection.

use std::net::{IpAddr, SocketAddr};
use std::sync::{LazyLock, OnceLock};

use axum::extract::ConnectInfo;
use axum::extract::connect_info::MockConnectInfo;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use ipnet::IpNet;

use super::client::canonical;
use super::forwarded::Hop;

/// An `IpAddr` or a `SocketAddr`, as [`peer_address`](crate::Builder::peer_address) may give.
pub trait PeerAddress {
    /// The address without a port.
    fn into_ip(self) -> IpAddr;
}

impl PeerAddress for IpAddr {
    fn into_ip(self) -> IpAddr {
        self
    }
}

impl PeerAddress for SocketAddr {
    fn into_ip(self) -> IpAddr {
        self.ip()
    }
}

pub(crate) type PeerSource = Box<dyn Fn(&Parts) -> Option<IpAddr> + Send + Sync>;

pub(super) fn peer(parts: &Parts, source: Option<&PeerSource>) -> Option<Hop> {
    let extensions = &parts.extensions;
    let address = source
        .and_then(|source| source(parts))
        .or_else(|| Some(extensions.get::<ConnectInfo<SocketAddr>>()?.ip()))
        .or_else(|| Some(extensions.get::<MockConnectInfo<SocketAddr>>()?.0.ip()));
    if let Some(address) = address {
        return Some(Hop::Address(canonical(address)));
    }
    #[cfg(unix)]
    if extensions.get::<ConnectInfo<tokio::net::unix::SocketAddr>>().is_some() {
        return Some(Hop::UnixSocket);
    }
    None
}

/// Headers that any proxy may write, and then those of one host each. The default comes first.
const FORWARDING_HEADERS: [(&str, Option<&str>); 5] = [
    ("x-forwarded-for", None),
    ("forwarded", None),
    ("x-real-ip", None),
    (
        "cf-connecting-ip",
        Some("behind Cloudflare, with nothing but your own zone reaching the app"),
    ),
    ("fly-client-ip", Some("on Fly")),
];
/// Loopback, private, carrier-grade NAT and link-local addresses.
const INTERNAL_RANGES: [&str; 9] = [
    "127.0.0.0/8",
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "100.64.0.0/10",
    "169.254.0.0/16",
    "::1/128",
    "fc00::/7",
    "fe80::/10",
];

/// The setting to add, if the peer is plainly a proxy. It names a range, since the peer's own
/// address may change, and must stay out of the log if it is a client's after all.
pub(super) fn undeclared_proxy(peer: IpAddr, headers: &HeaderMap) -> Option<&'static str> {
    type Fixes = [OnceLock<String>; 1 << FORWARDING_HEADERS.len()];
    static FIXES: LazyLock<Vec<(IpNet, Fixes)>> = LazyLock::new(|| {
        let ranges = INTERNAL_RANGES.iter().filter_map(|range| range.parse().ok());
        ranges.map(|range| (range, Fixes::default())).collect()
    });
    let (range, fixes) = FIXES.iter().find(|(range, _)| range.contains(&peer))?;
    let is_sent = FORWARDING_HEADERS.map(|(name, _)| headers.contains_key(name));
    let combination = is_sent.iter().fold(0, |bits, &is_sent| bits << 1 | usize::from(is_sent));
    Some(fixes[combination].get_or_init(|| fix(*range, headers)))
}

pub(super) fn has_forwarding_header(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| FORWARDING_HEADERS.iter().any(|(known, _)| name.as_str() == *known))
}

/// Any client can send a host's own header, so the advice for it says where alone it holds.
fn fix(range: IpNet, headers: &HeaderMap) -> String {
    let sent = || FORWARDING_HEADERS.into_iter().filter(|(name, _)| headers.contains_key(*name));
    let for_host = |(header, host): (&str, Option<&str>)| {
        let call = format!(".trusted_hops(1).client_ip_header(\"{header}\")");
        Some(format!("add `{call}` if the app runs {}, and only there; otherwise ", host?))
    };
    let for_hosts: String = sent().filter_map(for_host).collect();
    let header = match sent().find(|(_, host)| host.is_none()) {
        None | Some(("x-forwarded-for", _)) => String::new(),
        Some((header, _)) => format!(".client_ip_header(\"{header}\")"),
    };
    format!(
        "a peer in {range} sent a forwarding header, so the app is behind a proxy, whose clients \
         would all share one budget; on the limiter's builder, {for_hosts}add \
         `.trusted_proxies([\"{range}\"]){header}`, narrowed to the proxy's own address if you can \
         (on Docker you must, since the network's gateway relays clients), or `.trusted_hops(0)` \
         if there is no proxy"
    )
}
