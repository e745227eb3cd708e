//! Child processes and ports.

use std::net::TcpStream;
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

/// A child process that is killed when this is dropped.
#[derive(Debug)]
pub struct Process(pub Child);

impl Process {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Self {
        let child = command.spawn().unwrap_or_else(|error| {
            let program = command.get_program().display();
            panic!("cannot start {program} ({error}); `tests/run` installs what the tests need")
        });
        Self(child)
    }

    /// Starts `command`, and waits until it listens on `port`.
    pub fn serving(command: &mut Command, port: u16) -> Self {
        let mut process = Self::spawn(command);
        wait_until("the server listens", || {
            assert_eq!(process.0.try_wait().unwrap(), None, "the server ended: {command:?}");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        process
    }

    /// Sends a signal, such as `STOP`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A port that is free, as is the cluster bus port 10,000 above it. Both are below the range
/// that outgoing connections use, so a stopped server can have its port back.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..10_000).into());
    loop {
        let port = 10_000 + u16::try_from(NEXT.fetch_add(1, Ordering::Relaxed) % 10_000).unwrap();
        // Not by binding it, since a child that another thread starts would keep that socket for a moment.
        if [port, port + 10_000]
            .iter()
            .all(|&port| TcpStream::connect(("127.0.0.1", port)).is_err())
        {
            return port;
        }
    }
}

/// Blocks until `done`, and panics after 30 s.
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(30), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The most memory that this process has had so far. It needs Linux.
#[must_use]
pub fn peak_megabytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("this needs Linux");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024 / 1_000_000
}
