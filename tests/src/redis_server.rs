//! One Redis.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use redis::{Connection, FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{Process, free_port, wait_until};

/// A `redis-server`, or the binary that `REDIS_SERVER` names. It keeps nothing on disk.
#[derive(Debug)]
pub struct Redis {
    /// Where it listens.
    pub port: u16,
    arguments: Vec<String>,
    // Dropped before the folder that it works in.
    process: Option<Process>,
    folder: TempDir,
}

impl Redis {
    /// A server that is ready.
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// A server with more command-line arguments that is ready.
    pub fn with(arguments: &[&str]) -> Self {
        let mut redis = Self::stopped(arguments);
        redis.restart();
        redis
    }

    /// A server that has its port, and waits for [`restart`](Self::restart).
    pub fn stopped(arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("redis.conf"), "").unwrap();
        let arguments = arguments.iter().map(ToString::to_string).collect();
        Self { port: free_port(), arguments, process: None, folder }
    }

    /// Kills the server if it runs, and starts it empty.
    pub fn restart(&mut self) {
        self.kill();
        let mut command =
            Command::new(std::env::var_os("REDIS_SERVER").unwrap_or("redis-server".into()));
        command.current_dir(self.folder()).stdout(Stdio::null()).arg("./redis.conf");
        command
            .args(["--bind", "127.0.0.1", "--port", &self.port.to_string()])
            .args(&self.arguments);
        if !self.arguments.iter().any(|argument| argument == "--sentinel") {
            command.args(["--save", "", "--repl-diskless-sync-delay", "0"]);
        }
        self.process = Some(Process::serving(&mut command, self.port));
        wait_until("Redis has loaded", || {
            !self.try_query::<()>(&["PING"]).is_err_and(|error| error.code() != Some("NOAUTH"))
        });
    }

    /// Kills the server without warning.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Stops the process. Its port still accepts connections.
    pub fn freeze(&self) {
        self.process.as_ref().unwrap().signal("STOP");
    }

    /// Undoes [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        self.process.as_ref().unwrap().signal("CONT");
    }

    /// Its working folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// `127.0.0.1:port`
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// `redis://127.0.0.1:port`
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// Whether it has a setting, which older servers may lack.
    pub fn has_setting(&self, name: &str) -> bool {
        !self.query::<Vec<String>>(&["CONFIG", "GET", name]).is_empty()
    }

    /// A new connection.
    pub fn connection(&self) -> Connection {
        self.try_connection().unwrap()
    }

    /// Runs a command that must succeed.
    pub fn run(&self, command: &[&str]) {
        self.query::<()>(command);
    }

    /// The reply to a command that must succeed.
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        self.try_query(command).unwrap_or_else(|error| panic!("{command:?}: {error}"))
    }

    /// The reply to a command.
    ///
    /// # Errors
    ///
    /// If the server cannot be reached, or answers with an error.
    pub fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::cmd(command[0]).arg(&command[1..]).query(&mut self.try_connection()?)
    }

    /// Every key but those of the connections: their probes, and their records of calls.
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.query(&["KEYS", "*"]);
        keys.retain(|key| !key.contains(":probe:") && !key.contains(":call:"));
        keys.sort();
        keys
    }

    /// One field of `INFO`; empty if there is none.
    pub fn info(&self, field: &str) -> String {
        let info: String = self.query(&["INFO", "all"]);
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_default().to_owned()
    }

    /// How often a command, in lowercase, has been called.
    pub fn calls(&self, command: &str) -> u64 {
        let stats = self.info(&format!("cmdstat_{command}"));
        stats.split([',', '=']).nth(1).map_or(0, |calls| calls.parse().unwrap())
    }

    fn try_connection(&self) -> RedisResult<Connection> {
        let connection = redis::Client::open(self.url())?
            .get_connection_with_timeout(Duration::from_secs(10))?;
        connection.set_read_timeout(Some(Duration::from_secs(10)))?;
        Ok(connection)
    }
}
