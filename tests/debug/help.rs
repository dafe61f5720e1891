//! `--help`, and completions in a real shell.

use crate::support::{Scratch, finish};

trials![help_is_short_and_has_examples, bash_completes_flags];

fn help_is_short_and_has_examples() {
    let help = |words| finish(&mut Scratch::new().farjit(words)).exits(0).stdout;
    for text in ["--help", "run --help"].map(help) {
        assert!(text.lines().count() <= 60 && text.contains("Examples:\n  farjit run "), "{text}");
    }
    assert!(!help("run --help").contains("--mcpu") && help("run --help-all").contains("--mcpu"));
}

fn bash_completes_flags() {
    let scratch = Scratch::new();
    scratch.write("script", &finish(&mut scratch.farjit("completions bash")).exits(0).stdout);
    let complete = ". ./script; COMP_WORDS=(farjit run --eag); COMP_CWORD=2; _farjit farjit --eag run; echo $COMPREPLY";
    finish(scratch.command("bash").args(["-c", complete])).prints("--eager\n");
}
