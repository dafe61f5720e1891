//! Tests of the `farjit` command, each of which starts a real controller and executor.

/// A module's test functions, as trials named after them.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let group = module_path!().rsplit("::").next().unwrap();
            vec![$(crate::trial(group, stringify!($test), $test)),*]
        }
    };
}

mod cache;
mod errors;
mod gc;
mod generated;
mod inputs;
mod laziness;
mod lli;
mod process;
mod programs;
mod support;

use libtest_mimic::{Arguments, Trial};

fn trial(group: &str, name: &str, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(format!("{group}::{name}"), || {
        test();
        Ok(())
    })
}

fn main() {
    let groups = [
        cache::trials,
        errors::trials,
        gc::trials,
        generated::trials,
        inputs::trials,
        laziness::trials,
        lli::trials,
        process::trials,
        programs::trials,
    ];
    libtest_mimic::run(&Arguments::from_args(), groups.iter().flat_map(|trials| trials()).collect()).exit();
}
