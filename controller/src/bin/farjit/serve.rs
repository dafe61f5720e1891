//! `farjit serve`: compiles for executors that dial in.

use std::io::{self, Write};
use std::net::TcpListener;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, thread};

use clap::Args;
use farjit::remote::{Address, Listener};
use farjit::{Error, Result, Server, ServerOptions};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::link::LinkFlags;

#[derive(Args)]
pub struct Serve {
    /// HOST:PORT or unix:PATH. With port 0 the system chooses
    #[arg(long, value_name = "ADDR")]
    listen: Address,
    #[command(flatten)]
    link: LinkFlags,
    /// Answer /healthz, /readyz and /metrics here, over plain HTTP
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<String>,
    /// Share code with other servers through Redis or Valkey, such as redis://HOST:PORT
    #[arg(long, value_name = "URL")]
    cache_url: Option<String>,
    /// The secret that those servers authenticate the code with [default: the identity's file]
    #[arg(long, value_name = "FILE", requires = "cache_url")]
    cache_key: Option<PathBuf>,
    /// Tell further clients that the server is busy
    #[arg(long, value_name = "N", default_value_t = 512)]
    max_clients: u16,
    /// How many functions are compiled at once [default: one for each CPU]
    #[arg(long, value_name = "N")]
    compile_slots: Option<NonZeroUsize>,
    /// The memory for files, modules, code and clients
    #[arg(long, value_name = "SIZE", default_value = "2G", value_parser = crate::confinement::bytes)]
    memory: u64,
    /// After SIGTERM, wait this long for the programs that are running
    #[arg(long, value_name = "SECONDS", default_value_t = 25)]
    drain_timeout: u32,
}

pub fn serve(arguments: &Serve) -> Result<ExitCode> {
    crate::logging::start_json();
    // Each client takes a descriptor, and the usual soft limit is only there for `select`.
    _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let Serve { listen, link, metrics, .. } = arguments;
    let listener = Listener::for_executors(listen, link.identity()?.as_ref(), link.timeout())?;
    let bind = |address| TcpListener::bind(address).map_err(|error| Error::io(&format!("listen at {address}"), error));
    let monitor = metrics.as_ref().map(bind).transpose()?;
    let mut announcement = format!("listening at {}\n", listener.address());
    announcement.extend(monitor.iter().flat_map(TcpListener::local_addr).map(|at| format!("metrics at {at}\n")));

    let cpus = || thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    let options = ServerOptions {
        max_clients: arguments.max_clients.into(),
        compile_slots: arguments.compile_slots.unwrap_or_else(cpus),
        memory: arguments.memory as usize,
        drain_timeout: Duration::from_secs(arguments.drain_timeout.into()),
        monitor,
        store: arguments.cache_url.clone().map(|url| arguments.secret().map(|secret| (url, secret))).transpose()?,
    };
    let server = Server::new(listener, options)?;
    _ = io::stdout().write_all(announcement.as_bytes());
    server.run();
    Ok(ExitCode::SUCCESS)
}

impl Serve {
    fn secret(&self) -> Result<Vec<u8>> {
        let path = self.cache_key.as_ref().or(self.link.identity.as_ref());
        let path = path.ok_or_else(|| Error::Misuse("--cache-url needs --cache-key or --identity".into()))?;
        fs::read(path).map_err(|error| Error::io(&format!("read {}", path.display()), error))
    }
}
