//! Just enough of an HTTP client to send one request over a fresh connection.

use std::io::{Read, Write};
use std::net::TcpStream;

/// A whole response.
#[derive(Debug)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The body, as it was sent.
    pub body: String,
    head: String,
}

impl Reply {
    /// The value of a header, by its lowercase name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// Sends `request` as it is, and reads until the server closes the connection.
    pub fn to(mut stream: impl Read + Write, request: &str) -> Self {
        stream.write_all(request.as_bytes()).unwrap();
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Self { status: head[9..12].parse().unwrap(), body: body.to_owned(), head: head.to_owned() }
    }
}

/// Gets `path` from a loopback port.
pub fn get(port: u16, path: &str) -> Reply {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    Reply::to(stream, &format!("GET {path} HTTP/1.0\r\n\r\n"))
}
