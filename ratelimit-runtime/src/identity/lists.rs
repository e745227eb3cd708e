//! Address ranges, and the allowlist and denylist.

use std::net::IpAddr;

use foldhash::HashSet;
use ipnet::IpNet;

use super::Caller;
use super::client::canonical;
use crate::error::Error;

/// The first and last address of each range. They are sorted and without
/// overlaps, so that a long list is searched by halving.
#[derive(Default)]
pub(crate) struct Ranges {
    v4: Vec<(u32, u32)>,
    v6: Vec<(u128, u128)>,
}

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
        Ok(Self::new(&written.iter().map(parse).collect::<Result<_, _>>()?))
    }

    #[allow(clippy::ptr_arg, reason = "the library takes a `Vec`")]
    pub(crate) fn new(ranges: &Vec<IpNet>) -> Self {
        let mut merged = Self::default();
        for range in IpNet::aggregate(ranges) {
            match range {
                IpNet::V4(v4) => merged.v4.push((v4.network().into(), v4.broadcast().into())),
                IpNet::V6(v6) => merged.v6.push((v6.network().into(), v6.broadcast().into())),
            }
        }
        merged.v4.sort_unstable();
        merged.v6.sort_unstable();
        merged
    }

    pub(super) fn is_empty(&self) -> bool {
        self.v4.is_empty() && self.v6.is_empty()
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        fn search<T: Ord + Copy>(ranges: &[(T, T)], address: T) -> bool {
            let starting_before = ranges.partition_point(|&(first, _)| first <= address);
            ranges[..starting_before].last().is_some_and(|&(_, last)| address <= last)
        }
        match address {
            IpAddr::V4(v4) => search(&self.v4, v4.into()),
            IpAddr::V6(v6) => search(&self.v6, v6.into()),
        }
    }
}

/// Reads an address or a range.
pub(crate) fn range(text: &str) -> Option<IpNet> {
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?;
    // Clients' addresses are unwrapped to IPv4, so a range of such addresses must be too.
    match (range, canonical(range.addr())) {
        (IpNet::V6(v6), v4 @ IpAddr::V4(_)) if v6.prefix_len() >= 96 => {
            IpNet::new(v4, v6.prefix_len() - 96).ok()
        }
        _ => Some(range),
    }
}

#[derive(Default)]
pub(crate) struct List {
    pub(crate) ranges: Ranges,
    pub(crate) callers: HashSet<String>,
    pub(crate) tenants: HashSet<String>,
}

impl List {
    pub(crate) fn new(setting: &str, ranges: &[String], callers: &[String]) -> Result<Self, Error> {
        let callers = callers.iter().map(|id| id.trim().to_owned()).collect();
        Ok(Self { ranges: Ranges::parse(setting, ranges)?, callers, tenants: HashSet::default() })
    }

    pub(crate) fn has(&self, address: Option<IpAddr>, callers: [Option<&Caller>; 2]) -> bool {
        let is_listed = |caller: &&Caller| {
            self.callers.contains(caller.id.trim())
                || caller.tenant.as_ref().is_some_and(|tenant| self.tenants.contains(tenant.trim()))
        };
        address.is_some_and(|address| self.ranges.contains(address))
            || callers.iter().flatten().any(is_listed)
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
