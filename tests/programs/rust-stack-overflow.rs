// Checks that Rust's runtime recognises an overflow of the main stack, and aborts.
use std::hint::black_box;

fn dive(depth: u64) -> u64 {
    let padding = black_box([depth; 20]);
    if depth == u64::MAX { 0 } else { dive(depth + 1) + black_box(padding)[3] }
}

fn main() {
    println!("diving");
    println!("{}", dive(0));
}
