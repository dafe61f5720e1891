//! An executor or a server that seems to be across a network: it listens on loopback, behind a proxy that delays.

// A link to the tests' file, which `cargo package` follows.
#[expect(dead_code, reason = "only tests use its faults")]
mod proxy;

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use self::proxy::Proxy;
use crate::Result;

const ROUND_TRIP: Duration = Duration::from_millis(10);
/// The round trips that `--stats` does not count: TCP, TLS, the launch with its handshake, and the start with the end.
const FIXED_ROUND_TRIPS: f64 = 4.0;

pub struct FarMachine {
    keys: TempDir,
    listener: Child,
    address: SocketAddr,
    /// The flag by which a client names it, and that client's identity.
    client: (&'static str, &'static str),
}

impl FarMachine {
    pub fn start(farjit: &Path) -> Result<Self> {
        let mut listen = Command::new(farjit.with_file_name("farjit-executor"));
        Self::listen(farjit, listen.arg("listen"), "executor.pem", ("--connect", "controller.pem"))
    }

    pub fn server(farjit: &Path) -> Result<Self> {
        Self::listen(
            farjit,
            Command::new(farjit).args(["serve", "--listen"]),
            "server.pem",
            ("--server", "executor.pem"),
        )
    }

    fn listen(
        farjit: &Path,
        listen: &mut Command,
        identity: &str,
        client: (&'static str, &'static str),
    ) -> Result<Self> {
        let keys = tempfile::tempdir()?;
        Command::new(farjit).arg("keygen").arg(keys.path()).stdout(Stdio::null()).status()?;
        listen.args(["127.0.0.1:0", "--identity"]).arg(keys.path().join(identity));
        let mut listener = listen.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let line = listener.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        let address = line.ok_or("nothing listens")??.rsplit(' ').next().unwrap_or_default().parse()?;
        Ok(Self { keys, listener, address, client })
    }

    pub fn pid(&self) -> u32 {
        self.listener.id()
    }

    /// The flags for one client, which work while the proxy lasts. There is one if it `is_far`.
    pub fn route(&self, is_far: bool) -> (Option<Proxy>, Vec<OsString>) {
        let (flag, identity) = self.client;
        let proxy = is_far.then(|| Proxy::start(self.address, ROUND_TRIP, None));
        let address = proxy.as_ref().map_or(self.address, |proxy| proxy.address);
        (proxy, vec![format!("{flag}={address}").into(), "--identity".into(), self.keys.path().join(identity).into()])
    }
}

impl Drop for FarMachine {
    fn drop(&mut self) {
        _ = self.listener.kill();
        _ = self.listener.wait();
    }
}

/// How many round trips a run waited for, from what `--stats` printed.
pub fn round_trips(stats: &str) -> Result<f64> {
    let count = |name| stats.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok());
    let counted: Option<f64> = ["set-up round trips", "blocking callbacks"].into_iter().map(count).sum();
    Ok(counted.ok_or("it printed no counts")? + FIXED_ROUND_TRIPS)
}
