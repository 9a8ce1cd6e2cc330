//! The demo's output, its pace, and Ctrl-C.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};

#[derive(Clone)]
pub struct Screen {
    interrupted: Arc<AtomicBool>,
    is_terminal: bool,
}

impl Screen {
    pub fn new() -> io::Result<Self> {
        let interrupted = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        Ok(Self { interrupted, is_terminal: io::stdout().is_terminal() })
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// Begins a part, leaving a person time to read the last.
    pub fn heading(&self, text: &str) -> Result<()> {
        let began = Instant::now();
        self.wait("a pause", || !self.is_terminal || began.elapsed() > Duration::from_millis(900))?;
        if self.is_terminal && std::env::var_os("NO_COLOR").is_none() {
            println!("\n\x1b[1m{text}\x1b[0m");
        } else {
            println!("\n{text}");
        }
        Ok(())
    }

    /// Polls until `done`. Ctrl-C is an error, so that the caller's cluster is dropped on the way out.
    pub fn wait(&self, what: &str, mut done: impl FnMut() -> bool) -> Result<()> {
        let deadline = Instant::now() + outlast_testkit::DEADLINE;
        loop {
            ensure!(!self.is_interrupted(), "interrupted");
            if done() {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "timed out waiting for {what}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn wait_for_ctrl_c(&self) {
        while !self.is_interrupted() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
