//! Reads where Redis is, and how to log in. No message here quotes the URL: it holds a password.

use std::time::Duration;

use redis::io::tcp::socket2::TcpKeepalive;
use redis::{Client, ConnectionInfo, IntoConnectionInfo, RedisError};

use super::Topology;
use crate::error::Error;
use crate::redis_store::login::Tls;

pub(crate) enum Target {
    Url(String),
    Client(Box<Client>),
}

impl Target {
    pub(crate) fn topology(self, tls: &Tls) -> Result<Topology, Error> {
        let url = match self {
            Self::Client(client) => {
                return Ok(Topology::Single(open(client.get_connection_info().clone(), tls)?));
            }
            Self::Url(url) => url,
        };
        let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let (transport, layout) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let is_tls = matches!(transport, "rediss" | "valkeys");
        if rest.ends_with("#insecure") && is_tls && !cfg!(feature = "tls-insecure") {
            return Err(Tls::insecure_needs_its_feature());
        }
        for (needed, feature, enabled) in [
            (is_tls, "tls", cfg!(feature = "tls")),
            (layout == "cluster", "cluster", cfg!(feature = "cluster")),
            (layout == "sentinel", "sentinel", cfg!(feature = "sentinel")),
        ] {
            if needed && !enabled {
                return Err(Error::invalid(format!(
                    "a `{scheme}://` URL needs the `{feature}` feature of ratelimit-runtime"
                )));
            }
        }
        match layout {
            #[cfg(feature = "cluster")]
            "cluster" => {
                let url = ManyHosts::split(rest);
                let seeds = url.servers(transport, 6379, url.path, tls)?;
                if seeds[0].redis_settings().db() != 0 {
                    return Err(Error::invalid("a cluster has only database 0; remove the path"));
                }
                Ok(Topology::Cluster(super::cluster::Cluster::new(seeds)))
            }
            #[cfg(feature = "sentinel")]
            "sentinel" => {
                let url = ManyHosts::split(rest);
                let (service, database) = url.path.split_once('/').unwrap_or((url.path, ""));
                if service.is_empty() {
                    return Err(Error::invalid(
                        "name the service, as in `redis+sentinel://host:26379/mymaster`",
                    ));
                }
                let sentinels = url.servers(transport, 26379, database, tls)?;
                Ok(Topology::Sentinel(super::sentinel::Sentinels::new(
                    sentinels, service, url.query,
                )))
            }
            _ => Ok(Topology::Single(open(url.trim(), tls)?)),
        }
    }
}

fn open(info: impl IntoConnectionInfo, tls: &Tls) -> Result<ConnectionInfo, Error> {
    let info = info.into_connection_info().map_err(unusable)?;
    // Without this, a second batch would wait for the first to be acknowledged.
    let mut tcp = info.tcp_settings().clone().set_nodelay(true);
    if tcp.keepalive().is_none() {
        // An idle connection is nearly silent, and a firewall would drop it without a word.
        tcp = tcp.set_keepalive(TcpKeepalive::new().with_time(Duration::from_secs(30)));
    }
    // Proxies close the connection on the `CLIENT SETINFO` that the redis crate would begin with.
    let login = info.redis_settings().clone().set_skip_set_lib_name();
    tls.apply_certificates(info.set_tcp_settings(tcp).set_redis_settings(login))
}

fn unusable(error: RedisError) -> Error {
    Error::invalid(format!(
        "the Redis settings are unusable ({error}); a URL looks like \
         `redis://user:password@host:6379/0`, with special characters percent-encoded"
    ))
    .caused_by(error)
}

/// `//login@host:port,host:port/path?query#fragment`, which no URL parser takes whole.
#[cfg(any(feature = "cluster", feature = "sentinel"))]
struct ManyHosts<'a> {
    login: &'a str,
    hosts: &'a str,
    path: &'a str,
    query: &'a str,
    /// With its `#`.
    fragment: &'a str,
}

#[cfg(any(feature = "cluster", feature = "sentinel"))]
impl<'a> ManyHosts<'a> {
    fn split(url: &'a str) -> Self {
        let url = url.trim_start_matches('/');
        let (url, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
        let (url, query) = url.split_once('?').unwrap_or((url, ""));
        let (authority, path) = url.split_once('/').unwrap_or((url, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        Self { login, hosts, path, query, fragment }
    }

    /// One for each host, and so at least one.
    fn servers(
        &self,
        scheme: &str,
        port: u16,
        path: &str,
        tls: &Tls,
    ) -> Result<Vec<ConnectionInfo>, Error> {
        let Self { login, query, fragment, .. } = self;
        let server = |host: &str| {
            let host = host.trim();
            let has_port = host.contains(':') && !host.ends_with(']');
            let port = if has_port { String::new() } else { format!(":{port}") };
            open(format!("{scheme}://{login}@{host}{port}/{path}?{query}{fragment}"), tls)
        };
        self.hosts.split(',').map(server).collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::RateLimiter;

    #[test]
    fn a_url_works_with_its_feature_and_names_it_without() {
        for (url, feature, enabled) in [
            ("rediss://localhost", "`tls`", cfg!(feature = "tls")),
            ("rediss://localhost/#insecure", "`tls-insecure`", cfg!(feature = "tls-insecure")),
            ("Redis+Cluster://one,two:7000,[::1]", "`cluster`", cfg!(feature = "cluster")),
            ("redis+sentinel://:a%2Cb@one/main/3", "`sentinel`", cfg!(feature = "sentinel")),
        ] {
            match RateLimiter::redis(url).build() {
                Ok(_) => assert!(enabled, "{url}"),
                Err(error) => assert!(!enabled && error.to_string().contains(feature), "{error}"),
            }
        }
    }
}
