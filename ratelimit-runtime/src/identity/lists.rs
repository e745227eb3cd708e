//! Address ranges, and the allowlist and denylist.

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::Caller;
use super::client::canonical;
use crate::error::Error;

/// Sorted and without overlaps, so that a long list is searched by halving.
pub(crate) struct Ranges(Vec<IpNet>);

impl Ranges {
    pub(super) fn parse(setting: &str, written: &[String]) -> Result<Self, Error> {
        let parse = |text: &String| {
            range(text.trim()).ok_or_else(|| {
                Error::invalid(format!(
                    "`{setting}` has {text:?}, which is not an address or a range like \
                     \"10.0.0.0/8\""
                ))
            })
        };
        let mut ranges = IpNet::aggregate(&written.iter().map(parse).collect::<Result<_, _>>()?);
        ranges.sort_unstable();
        Ok(Self(ranges))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        let starting_before = self.0.partition_point(|range| range.network() <= address);
        self.0[..starting_before].last().is_some_and(|range| range.contains(&address))
    }
}

fn range(text: &str) -> Option<IpNet> {
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?;
    // Clients' addresses are unwrapped to IPv4, so a range of such addresses must be too.
    match (range, canonical(range.addr())) {
        (IpNet::V6(v6), v4 @ IpAddr::V4(_)) if v6.prefix_len() >= 96 => {
            IpNet::new(v4, v6.prefix_len() - 96).ok()
        }
        _ => Some(range),
    }
}

pub(crate) struct List {
    pub(super) ranges: Ranges,
    pub(super) callers: HashSet<String>,
}

impl List {
    pub(crate) fn new(setting: &str, ranges: &[String], callers: &[String]) -> Result<Self, Error> {
        let callers = callers.iter().map(|id| id.trim().to_owned()).collect();
        Ok(Self { ranges: Ranges::parse(setting, ranges)?, callers })
    }

    pub(super) fn has(&self, address: Option<IpAddr>, callers: [Option<&Caller>; 2]) -> bool {
        address.is_some_and(|address| self.ranges.contains(address))
            || callers.iter().flatten().any(|caller| self.callers.contains(caller.id.trim()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halving_agrees_with_trying_every_range() {
        let mut rng = fastrand::Rng::with_seed(3);
        let address = |rng: &mut fastrand::Rng| {
            if rng.bool() {
                IpAddr::from([10, 0, rng.u8(..4), rng.u8(..)])
            } else {
                IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, rng.u16(..1024)])
            }
        };
        for _ in 0..200 {
            let nets: Vec<IpNet> = (0..rng.usize(..12))
                .map(|_| {
                    let net = IpNet::from(address(&mut rng));
                    IpNet::new(net.addr(), net.prefix_len() - rng.u8(..9)).unwrap()
                })
                .collect();
            let written: Vec<String> = nets.iter().map(|net| format!(" {net} ")).collect();
            let ranges = Ranges::parse("test", &written).unwrap();
            for _ in 0..100 {
                let ip = address(&mut rng);
                assert_eq!(ranges.contains(ip), nets.iter().any(|net| net.contains(&ip)), "{ip}");
            }
        }
    }

    #[test]
    fn a_mapped_range_holds_ipv4_clients() {
        let ranges = Ranges::parse("test", &["::ffff:10.0.0.0/104".to_owned()]).unwrap();
        assert!(ranges.contains([10, 9, 8, 7].into()));
        assert!(!ranges.contains([11, 0, 0, 0].into()));
    }
}
