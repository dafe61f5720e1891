//! `farjit repl` in a real terminal.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command};

use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{Winsize, openpty};

use crate::support::children;

const PROMPT: &str = "farjit> ";
const CTRL_C: &str = "\x03";
const UP: &str = "\x1b[A";

struct Terminal {
    repl: Child,
    screen: File,
    unread: String,
}

impl Terminal {
    fn open(home: &Path) -> Self {
        let pty = openpty(&Winsize { ws_row: 24, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let end = || pty.slave.try_clone().unwrap();
        let mut command = Command::new("setsid");
        command.args(["--ctty", env!("CARGO_BIN_EXE_farjit"), "repl", "--no-cache"]);
        command.env("TERM", "xterm").env("XDG_STATE_HOME", home).stdin(end()).stdout(end()).stderr(end());
        let repl = command.spawn().expect("util-linux's setsid is needed");
        let mut terminal = Self { repl, screen: pty.master.into(), unread: String::new() };
        terminal.expect(PROMPT);
        terminal
    }

    fn press(&mut self, keys: &str) {
        self.screen.write_all(keys.as_bytes()).unwrap();
    }

    /// Reads up to and including `text`.
    #[track_caller]
    fn expect(&mut self, text: &str) {
        while !self.unread.contains(text) {
            let mut bytes = [0; 4096];
            let is_ready = poll(&mut [PollFd::new(self.screen.as_fd(), PollFlags::POLLIN)], 60_000u16) == Ok(1);
            let length = if is_ready { self.screen.read(&mut bytes).unwrap_or(0) } else { 0 };
            assert!(length > 0, "no {text:?} in {:?}", self.unread);
            self.unread += &String::from_utf8_lossy(&bytes[..length]);
        }
        self.unread = self.unread.split_once(text).unwrap().1.into();
    }

    /// Types a line, and waits for each of `answers` and then for the prompt.
    #[track_caller]
    fn enter(&mut self, line: &str, answers: &[&str]) {
        self.press(&format!("{line}\r"));
        self.expect("\n");
        answers.iter().chain([&"> "]).for_each(|answer| self.expect(answer));
    }

    fn leave(mut self) {
        let started = children(self.repl.id());
        assert_eq!(started.len(), 2, "one executor and one checkpoint");
        self.press("\x04");
        assert!(self.repl.wait().unwrap().success());
        let is_running = |pid| fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
        assert!(!started.into_iter().any(is_running));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.repl.kill().and_then(|()| self.repl.wait());
    }
}

#[test]
fn a_crash_and_ctrl_c_lose_nothing() {
    let home = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::open(home.path());
    for line in [
        "@count = global i32 1000",
        "declare i32 @putchar(i32)",
        "define i32 @next() {",
        "  %old = load i32, ptr @count  %new = add i32 %old, 1  store i32 %new, ptr @count",
        "  ret i32 %new",
        "}",
        "define void @crash() { call i32 @next()  store volatile i8 0, ptr null  ret void }",
        "define void @spin() { call i32 @putchar(i32 35)  br label %on  on: call i32 @next()  br label %on }",
    ] {
        terminal.enter(line, &[]);
    }
    terminal.enter(":call next", &["1001\r\n"]);
    terminal.enter(":call crash", &["SIGSEGV", "as it was"]);
    // The second time, the program ignores the signal.
    for _ in 0..2 {
        terminal.press(":call spin\r");
        terminal.expect("#");
        terminal.press(CTRL_C);
        ["interrupted", "as it was", PROMPT].into_iter().for_each(|text| terminal.expect(text));
        terminal.enter(":print count", &["1001\r\n"]);
        terminal.enter(":call signal 2 1", &[]);
    }

    terminal.enter("define void @abandoned() {", &[]);
    terminal.press(CTRL_C);
    terminal.expect(PROMPT);
    terminal.enter(":call next", &["1002\r\n"]);
    terminal.leave();
}

#[test]
fn lines_are_edited_pasted_and_remembered() {
    let home = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::open(home.path());
    let text = "define i32 @a() {\r %x = call i32 @b()\r ret i32 %x\r}\rdefine i32 @b() { ret i32 4000 }\r:call a";
    terminal.press(&format!("\x1b[200~{text}\x1b[201~\r"));
    terminal.expect(":call a");
    terminal.expect("4000\r\n");
    terminal.expect(PROMPT);
    terminal.press(":call labs -51\r:call labs -52\r");
    ["\n51\r\n", "\n52\r\n", PROMPT].into_iter().for_each(|text| terminal.expect(text));
    terminal.leave();

    let mut terminal = Terminal::open(home.path());
    terminal.enter(&format!("{UP}\x7f3"), &["53\r\n"]);
    terminal.leave();
}
