//! Reads forwarding headers from the right, where the trusted proxies wrote. Nothing to the left
//! of an entry, where a client may have written anything, changes how it is read.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::client::canonical;

/// More than any proxy writes for one hop. It bounds the work that one entry can cause.
const MAX_ENTRY: usize = 1024;

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hop {
    Address(IpAddr),
    UnixSocket,
    Unreadable,
}

/// The entries in one line of `X-Forwarded-For`, or of a header that holds a single address.
pub(super) fn plain(line: &[u8]) -> impl Iterator<Item = Hop> {
    from_the_right(line, b',', false).map(|entry| entry.map_or(Hop::Unreadable, hop))
}

/// The entries in one line of RFC 7239's `Forwarded`.
pub(super) fn standard(line: &[u8]) -> impl Iterator<Item = Hop> {
    let client = |element| {
        let mut values = from_the_right(element, b';', true).flatten().filter_map(|pair| {
            let (name, value) = pair.split_at(pair.iter().position(|&byte| byte == b'=')?);
            name.trim_ascii().eq_ignore_ascii_case(b"for").then(|| &value[1..])
        });
        values.next().filter(|_| values.next().is_none())
    };
    from_the_right(line, b',', true).map(move |e| e.and_then(client).map_or(Hop::Unreadable, hop))
}

/// Splits at `separator`, last part first. A part that is too long or has an open quote is
/// `None`, and ends the list.
fn from_the_right(
    line: &[u8],
    separator: u8,
    has_strings: bool,
) -> impl Iterator<Item = Option<&[u8]>> {
    let mut rest = Some(line);
    std::iter::from_fn(move || {
        let line = rest.take()?;
        let mut quoted = false;
        for (index, &byte) in line.iter().enumerate().rev().take(MAX_ENTRY) {
            if byte == separator && !quoted {
                rest = Some(&line[..index]);
                return Some(Some(&line[index + 1..]));
            }
            // Read backwards, a quote inside a string is the one that has a backslash before it.
            if has_strings && byte == b'"' && !(quoted && line[..index].ends_with(b"\\")) {
                quoted = !quoted;
            }
        }
        Some((!quoted && line.len() <= MAX_ENTRY).then_some(line))
    })
}

fn hop(entry: &[u8]) -> Hop {
    let text = str::from_utf8(entry.trim_ascii()).unwrap_or_default();
    let text = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text);
    if text.starts_with("unix:") {
        return Hop::UnixSocket;
    }
    address(text).map_or(Hop::Unreadable, Hop::Address)
}

/// An address with or without brackets, a zone and a port.
pub(crate) fn address(text: &str) -> Option<IpAddr> {
    let v6 = |text: &str| text.split('%').next()?.parse::<Ipv6Addr>().ok().map(IpAddr::from);
    let bare = |text: &str| text.parse::<Ipv4Addr>().ok().map(IpAddr::from).or_else(|| v6(text));
    let host = |text: &str| match text.strip_prefix('[') {
        Some(bracketed) => v6(bracketed.strip_suffix(']')?),
        None => bare(text),
    };
    let with_port = || {
        let (before, port) = text.rsplit_once(':')?;
        host(before).filter(|_| port.starts_with('_') || port.parse::<u16>().is_ok())
    };
    host(text).or_else(with_port).map(canonical)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spellings(rng: &mut fastrand::Rng) -> (IpAddr, Vec<String>) {
        let port = rng.u16(..);
        if rng.bool() {
            let ip = Ipv4Addr::from_bits(rng.u32(..));
            let mapped = ip.to_ipv6_mapped();
            let forms = [
                format!("{ip}"),
                format!("{ip}:{port}"),
                format!("{ip}:_hidden"),
                format!("{mapped}"),
                format!("[{mapped}]:{port}"),
                format!("64:ff9b::{ip}"),
            ];
            return (ip.into(), forms.into());
        }
        let ip = Ipv6Addr::from_bits(rng.u128(..) | 1 << 125);
        let full = ip.segments().map(|segment| format!("{segment:04X}")).join(":");
        let forms = [
            format!("{ip}"),
            format!("[{ip}]"),
            format!("[{ip}]:{port}"),
            format!("{ip}%eth0"),
            format!("[{ip}%25eth0]:{port}"),
            format!("{full}:{port}"),
            full,
        ];
        (ip.into(), forms.into())
    }

    fn noise(rng: &mut fastrand::Rng) -> Vec<u8> {
        let alphabet = b"\"\\,;=for 1.:[]%\xff\t_";
        (0..rng.usize(..40)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
    }

    #[test]
    fn every_spelling_reads_the_same_whatever_a_client_put_before_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (ip, forms) = spellings(&mut rng);
            for form in forms {
                let line = [noise(&mut rng), format!(",\t {form} ").into()].concat();
                assert_eq!(plain(&line).next(), Some(Hop::Address(ip)), "{form}");
                let element = format!(", host=\"a,\\\"b;for=x\"; For=\"{form}\" ;proto=https");
                let line = [noise(&mut rng), element.into()].concat();
                assert_eq!(standard(&line).next(), Some(Hop::Address(ip)), "{form}");
            }
        }
    }

    #[test]
    fn noise_never_reads_as_an_address() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let line = noise(&mut rng);
            let mut entries = plain(&line).chain(standard(&line));
            // The alphabet can spell nothing but the shortest IPv6 addresses.
            let short = |hop| matches!(hop, Hop::Address(ip) if ip.to_string().contains("::"));
            assert!(entries.all(|hop| hop == Hop::Unreadable || short(hop)), "{line:?}");
        }
    }

    #[test]
    fn an_element_without_exactly_one_address_is_unreadable() {
        for last in ["for=_hidden", "for=unknown", "proto=https", "", "for=1.1.1.1;for=2.2.2.2"] {
            let line = format!("for=192.0.2.4, {last}");
            assert_eq!(standard(line.as_bytes()).next(), Some(Hop::Unreadable), "{last}");
        }
    }
}
