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
}

impl FarMachine {
    pub fn start(farjit: &Path) -> Result<Self> {
        Self::listen(farjit, Command::new(farjit.with_file_name("farjit-executor")).arg("listen"), "executor.pem")
    }

    pub fn server(farjit: &Path) -> Result<Self> {
        Self::listen(farjit, Command::new(farjit).args(["serve", "--listen"]), "server.pem")
    }

    fn listen(farjit: &Path, listen: &mut Command, identity: &str) -> Result<Self> {
        let keys = tempfile::tempdir()?;
        Command::new(farjit).arg("keygen").arg(keys.path()).stdout(Stdio::null()).status()?;
        listen.args(["127.0.0.1:0", "--identity"]).arg(keys.path().join(identity));
        let mut listener = listen.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let line = listener.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        let address = line.ok_or("nothing listens")??.rsplit(' ').next().unwrap_or_default().parse()?;
        Ok(Self { keys, listener, address })
    }

    pub fn pid(&self) -> u32 {
        self.listener.id()
    }

    /// The flags for one client of a server. The proxy is there if it `is_far`.
    pub fn client(&self, is_far: bool) -> (Option<Proxy>, [OsString; 3]) {
        let proxy = is_far.then(|| Proxy::start(self.address, ROUND_TRIP, None));
        let server = format!("--server={}", proxy.as_ref().map_or(self.address, |proxy| proxy.address));
        (proxy, [server.into(), "--identity".into(), self.keys.path().join("executor.pem").into()])
    }

    /// The flags for one run there, which work while the proxy lasts.
    pub fn route(&self) -> (Proxy, Vec<OsString>) {
        let proxy = Proxy::start(self.address, ROUND_TRIP, None);
        let flags = ["--stats", "--env=WORK", &format!("--connect={}", proxy.address), "--identity"].map(Into::into);
        (proxy, flags.into_iter().chain([self.keys.path().join("controller.pem").into()]).collect())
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
