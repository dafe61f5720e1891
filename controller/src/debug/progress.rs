//! A bar on the terminal for a compile that turns out to be long.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const PATIENCE: Duration = Duration::from_millis(500);

/// Dropping it takes the bar away.
pub struct Progress {
    start: Instant,
    total: u64,
    done: AtomicU64,
    bar: OnceLock<ProgressBar>,
}

impl Progress {
    pub fn new(total: usize) -> Self {
        Self { start: Instant::now(), total: total as u64, done: AtomicU64::new(0), bar: OnceLock::new() }
    }

    pub fn advance(&self, by: usize) {
        let done = self.done.fetch_add(by as u64, Ordering::Relaxed) + by as u64;
        if self.start.elapsed() > PATIENCE {
            let style =
                || ProgressStyle::with_template("farjit: compiling {wide_bar} {percent}%").expect("it is valid");
            let bar = || ProgressBar::new(self.total).with_style(style()).with_finish(ProgressFinish::AndClear);
            self.bar.get_or_init(bar).set_position(done);
        }
    }
}
