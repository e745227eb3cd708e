//! What the examples share.

use std::net::Ipv4Addr;

use axum::BoxError;
use tokio::net::TcpListener;

/// An environment variable, unless it is blank.
#[must_use]
pub fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Listens on loopback, on `PORT` or else 3000.
///
/// # Errors
///
/// If the port is malformed or taken.
pub async fn listen() -> Result<TcpListener, BoxError> {
    let port = setting("PORT").unwrap_or_else(|| "3000".to_owned());
    let port: u16 = port.trim().parse().map_err(|_| format!("PORT={port} is not a port number"))?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .map_err(|error| format!("cannot listen on port {port} ({error}); set PORT to another"))?;
    println!("Listening on http://{}", listener.local_addr()?);
    Ok(listener)
}
