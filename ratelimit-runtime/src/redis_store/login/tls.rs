//! The TLS settings. Without the `tls` feature there are none.

use redis::{AsyncConnectionConfig, ConnectionInfo};

use crate::error::Error;
use crate::redis_store::error::ConnectionError;

/// Certificates and keys are PEM.
#[derive(Default)]
pub(crate) struct Tls {
    #[cfg(feature = "tls")]
    pub(crate) root: Option<Vec<u8>>,
    #[cfg(feature = "tls")]
    pub(crate) client: Option<redis::ClientTlsConfig>,
    #[cfg(feature = "tls")]
    pub(crate) server_name: Option<String>,
}

impl Tls {
    pub(crate) fn insecure_needs_its_feature() -> Error {
        Error::invalid("`#insecure` needs the `tls-insecure` feature of ratelimit-runtime")
    }

    /// Adds the fix, if the error is about a certificate's name.
    pub(super) fn explain(mut error: ConnectionError) -> ConnectionError {
        if error.cause.contains("not valid for name") || error.cause.contains("NotValidForName") {
            error.cause += "; set `tls_server_name` to a name that the certificate has";
        }
        error
    }
}

#[cfg(not(feature = "tls"))]
#[allow(clippy::unused_self, clippy::unnecessary_wraps, reason = "as with the feature")]
impl Tls {
    pub(crate) fn apply_certificates(&self, info: ConnectionInfo) -> Result<ConnectionInfo, Error> {
        Ok(info)
    }

    pub(super) fn apply_server_name(
        &self,
        info: ConnectionInfo,
        config: AsyncConnectionConfig,
    ) -> (ConnectionInfo, AsyncConnectionConfig) {
        (info, config)
    }
}

#[cfg(feature = "tls")]
mod with_rustls {
    use std::net::SocketAddr;

    use redis::io::AsyncDNSResolver;
    use redis::{Client, ConnectionAddr, RedisFuture, TlsCertificates};
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, ServerName};

    use super::{AsyncConnectionConfig, ConnectionInfo, Error, Tls};

    impl Tls {
        /// Also checks the settings.
        pub(crate) fn apply_certificates(
            &self,
            info: ConnectionInfo,
        ) -> Result<ConnectionInfo, Error> {
            let has_certificates = self.root.is_some() || self.client.is_some();
            // The redis crate takes text without any certificate in it as an empty list.
            if self.root.as_ref().is_some_and(|pem| CertificateDer::from_pem_slice(pem).is_err()) {
                return Err(Error::invalid(
                    "`tls_root_certificate` takes a certificate as PEM text",
                ));
            }
            if let Some(name) = &self.server_name
                && let Err(error) = ServerName::try_from(name.as_str())
            {
                let message = format!("`tls_server_name` has {name:?}, which is not a host name");
                return Err(Error::invalid(message).caused_by(error));
            }
            match info.addr() {
                ConnectionAddr::TcpTls { insecure: true, .. }
                    if !cfg!(feature = "tls-insecure") =>
                {
                    return Err(Self::insecure_needs_its_feature());
                }
                ConnectionAddr::TcpTls { .. } => {}
                _ if has_certificates || self.server_name.is_some() => {
                    return Err(Error::invalid(
                        "a TLS certificate or server name needs a `rediss://` URL",
                    ));
                }
                _ => return Ok(info),
            }
            // rustls panics when it is built with two providers and none is installed.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            if !has_certificates {
                return Ok(info);
            }
            let certificates =
                TlsCertificates { client_tls: self.client.clone(), root_cert: self.root.clone() };
            match Client::build_with_tls(info, certificates) {
                Ok(client) => Ok(client.get_connection_info().clone()),
                Err(error) => {
                    Err(Error::invalid(format!("a TLS certificate or key is unusable ({error})"))
                        .caused_by(error))
                }
            }
        }

        /// The redis crate expects the certificate of the host that it is given. So it is given the
        /// server name, and a resolver that leads to the real host.
        pub(crate) fn apply_server_name(
            &self,
            info: ConnectionInfo,
            config: AsyncConnectionConfig,
        ) -> (ConnectionInfo, AsyncConnectionConfig) {
            let mut address = info.addr().clone();
            let (ConnectionAddr::TcpTls { host, .. }, Some(name)) =
                (&mut address, &self.server_name)
            else {
                return (info, config);
            };
            let real_host = RealHost(std::mem::replace(host, name.clone()));
            (info.set_addr(address), config.set_dns_resolver(real_host))
        }
    }

    struct RealHost(String);

    impl AsyncDNSResolver for RealHost {
        fn resolve<'a, 'b: 'a>(
            &'a self,
            _: &'b str,
            port: u16,
        ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
            Box::pin(async move {
                let addresses = tokio::net::lookup_host((self.0.as_str(), port)).await?;
                Ok(Box::new(addresses) as Box<dyn Iterator<Item = SocketAddr> + Send>)
            })
        }
    }
}
