//! `farjit keygen`: makes a set of identities.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use farjit::Result;

#[derive(Args)]
pub struct Keygen {
    /// Where to write controller.pem, server.pem and executor.pem
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn keygen(arguments: &Keygen) -> Result<ExitCode> {
    for path in farjit_remote::keygen(&arguments.folder)? {
        _ = writeln!(io::stdout(), "{}", path.display());
    }
    Ok(ExitCode::SUCCESS)
}
