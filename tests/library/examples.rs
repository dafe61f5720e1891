//! The examples, which `cargo test` builds.

use std::process::Command;

/// What an example prints.
pub fn output_of(example: &str) -> String {
    let program = std::env::current_exe().unwrap().with_file_name(format!("../examples/{example}"));
    let output = Command::new(program).output().unwrap_or_else(|error| panic!("{error}; run `cargo build --examples`"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn hot_swap() {
    let output = output_of("hot_swap");
    let lines: Vec<_> = output.lines().collect();
    assert!(lines[1].starts_with("refused: price-2.ll:1:") && lines[1].contains("cheap"), "{output}");
    let changed = "a customer saw it change to 80";
    assert_eq!(lines, ["the price is 100", lines[1], "the price is still 100", changed, changed]);
}
