//! Tests of crash reports, of gdb and perf as they are installed, and of the flags that show what farjit does.

#[macro_use]
#[path = "../command/support.rs"]
#[expect(dead_code, reason = "other test targets use the rest")]
mod support;

mod crashes;
mod gdb;
mod help;
mod library;
mod perf;
mod seeing;

use libtest_mimic::Arguments;

fn main() {
    let groups = [
        crashes::trials,
        crashes::file_trials,
        gdb::trials,
        help::trials,
        library::trials,
        perf::trials,
        seeing::trials,
    ];
    libtest_mimic::run(&Arguments::from_args(), groups.iter().flat_map(|trials| trials()).collect()).exit();
}
