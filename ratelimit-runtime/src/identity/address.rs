//! Finds the client's address behind the proxies that the app trusts.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::header::FORWARDED;
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue};

use super::forwarded::{self, Hop};
use super::peer::{has_forwarding_header, peer, undeclared_proxy};
use super::{PeerSource, Ranges};
use crate::error::Error;

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// Shared by all requests whose client a proxy did not name readably. It is not the proxy's own
/// address, which may be on the allowlist.
const UNKNOWN: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
const MAX_HOPS: usize = 64;

const NO_PEER: &str = "the peer's address is unknown; serve the app with \
    `limiter.make_service(app)?`, or add `MockConnectInfo` in a test. On a host that has no \
    socket address, set `trusted_hops` and have it send `X-Forwarded-For`, or set `peer_address`";
const NO_FORWARDED_ADDRESS: &str = "a Unix socket has no peer address; set `trusted_hops` or \
    `trusted_proxies`, and have the proxy send `X-Forwarded-For`";

pub(crate) enum Trust {
    /// The app has not said whether there is a proxy.
    Unset,
    Proxies {
        ranges: Ranges,
        unix_sockets: bool,
    },
    Hops(usize),
}

impl Trust {
    pub(crate) fn new(proxies: Option<Vec<String>>, hops: Option<usize>) -> Result<Self, Error> {
        match (proxies, hops) {
            (Some(_), Some(_)) => {
                Err(Error::invalid("set either `trusted_proxies` or `trusted_hops`, not both"))
            }
            (Some(mut ranges), None) => {
                let is_unix = |range: &mut String| range.trim().eq_ignore_ascii_case("unix");
                let unix_sockets = ranges.extract_if(.., is_unix).count() > 0;
                let ranges = Ranges::parse("trusted_proxies", &ranges)?;
                Ok(if ranges.is_empty() && !unix_sockets {
                    Self::Unset
                } else {
                    Self::Proxies { ranges, unix_sockets }
                })
            }
            (None, None) => Ok(Self::Unset),
            (None, Some(hops @ ..=MAX_HOPS)) => Ok(Self::Hops(hops)),
            (None, Some(_)) => Err(Error::invalid(format!("`trusted_hops` is at most {MAX_HOPS}"))),
        }
    }

    /// Whether to believe what `hop`, so many hops from the app, says of the one before it.
    fn believes(&self, hop: Hop, hops: usize) -> bool {
        match (self, hop) {
            (Self::Unset, _) | (Self::Proxies { .. }, Hop::Unreadable) => false,
            (Self::Hops(trusted), _) => hops < *trusted,
            (Self::Proxies { ranges, .. }, Hop::Address(address)) => ranges.contains(address),
            (Self::Proxies { unix_sockets, .. }, Hop::UnixSocket) => *unix_sockets || hops == 0,
        }
    }
}

pub(crate) struct Addresses {
    trust: Trust,
    /// `None` is `X-Forwarded-For`.
    header: Option<HeaderName>,
    peer_source: Option<PeerSource>,
    warned_untrusted: AtomicBool,
    warned_unreadable: AtomicBool,
}

impl Addresses {
    pub(crate) fn new(
        trust: Trust,
        header: Option<HeaderName>,
        peer_source: Option<PeerSource>,
    ) -> Result<Self, Error> {
        if let (Trust::Unset | Trust::Hops(0), Some(header)) = (&trust, &header) {
            return Err(Error::invalid(format!(
                "`client_ip_header` needs `trusted_proxies` or `trusted_hops`, or any client \
                 could send its own `{header}`"
            )));
        }
        Ok(Self {
            trust,
            header,
            peer_source,
            warned_untrusted: AtomicBool::new(false),
            warned_unreadable: AtomicBool::new(false),
        })
    }

    /// The client's address, or the set-up mistake that hides it.
    pub(super) fn client(&self, parts: &Parts) -> Result<IpAddr, &'static str> {
        let header = self.header.as_ref().unwrap_or(&X_FORWARDED_FOR);
        // A number of hops says what to believe even if the peer is unknown.
        let peer = peer(parts, self.peer_source.as_ref()).unwrap_or(Hop::Unreadable);
        let is_proxy = self.trust.believes(peer, 0);
        let (client, hops) = if is_proxy {
            let lines = parts.headers.get_all(header).into_iter().rev();
            let lines = lines.map(HeaderValue::as_bytes);
            if header == FORWARDED {
                self.follow(peer, lines.flat_map(forwarded::standard))
            } else {
                self.follow(peer, lines.flat_map(forwarded::plain))
            }
        } else {
            self.check_direct_peer(peer, parts)?;
            (peer, 0)
        };
        let lacks_its_header = is_proxy && hops == 0 && self.header.is_some();
        match (client, hops) {
            (Hop::Address(address), _) if !lacks_its_header => Ok(address),
            (Hop::Unreadable, 0) => Err(NO_PEER),
            (Hop::UnixSocket, 0) => Err(NO_FORWARDED_ADDRESS),
            _ => {
                if !self.warned_unreadable.swap(true, Ordering::Relaxed) {
                    tracing::warn!(
                        %header,
                        "a trusted proxy named no readable client address; all such requests \
                         share one budget"
                    );
                }
                Ok(UNKNOWN)
            }
        }
    }

    /// The other end of the connection, whatever the headers say.
    pub(super) fn peer(&self, parts: &Parts) -> Option<IpAddr> {
        let Hop::Address(address) = peer(parts, self.peer_source.as_ref())? else { return None };
        Some(address)
    }

    /// The first hop that is not a trusted proxy, and how many hops away it is.
    fn follow(&self, peer: Hop, entries: impl Iterator<Item = Hop>) -> (Hop, usize) {
        let mut reached = (peer, 0);
        for (hop, hops) in entries.zip(1..) {
            reached = (if hops > MAX_HOPS { Hop::Unreadable } else { hop }, hops);
            if !self.trust.believes(reached.0, hops) {
                break;
            }
        }
        reached
    }

    /// Looks for signs that a peer which is not trusted is a proxy all the same.
    fn check_direct_peer(&self, peer: Hop, parts: &Parts) -> Result<(), &'static str> {
        let Hop::Address(address) = peer else { return Ok(()) };
        if matches!(self.trust, Trust::Hops(0)) || !has_forwarding_header(&parts.headers) {
            return Ok(());
        }
        if let (Trust::Unset, Some(fix)) = (&self.trust, undeclared_proxy(address, &parts.headers))
        {
            return Err(fix);
        }
        if !self.warned_untrusted.load(Ordering::Relaxed)
            && !self.warned_untrusted.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(
                "ignoring a forwarding header from an untrusted peer; if the app is behind a \
                 proxy, set `trusted_proxies` or `trusted_hops`, or all clients share its budget"
            );
        }
        Ok(())
    }
}
