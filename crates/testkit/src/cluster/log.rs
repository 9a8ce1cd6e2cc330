//! Reading the server's log.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use super::Cluster;
use crate::wait::wait_for;

const TAIL_LINES: usize = 60;

/// What the postmaster and the startup process say after a crash.
const CRASH_SIGNS: [&str; 4] = [
    "was terminated by signal",
    "terminating any other active server processes",
    "automatic recovery in progress",
    "PANIC:",
];

thread_local! {
    static REPORTED: RefCell<Vec<PathBuf>> = const { RefCell::new(Vec::new()) };
}

/// Prints the end of the log when a failing test drops it. Sessions hold one too, for clusters that tests share.
#[derive(Clone)]
pub(crate) struct LogReporter(pub(super) PathBuf);

impl Drop for LogReporter {
    fn drop(&mut self) {
        if !std::thread::panicking() || REPORTED.with_borrow(|reported| reported.contains(&self.0)) {
            return;
        }
        REPORTED.with_borrow_mut(|reported| reported.push(self.0.clone()));
        let log = read(&self.0);
        eprintln!("---- end of {} ----", self.0.display());
        for line in log.lines().skip(log.lines().count().saturating_sub(TAIL_LINES)) {
            eprintln!("{line:.500}");
        }
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

impl Cluster {
    /// All that the server has logged, across restarts.
    pub fn log(&self) -> String {
        read(&self.reporter.0)
    }

    /// The log's lines that hold any of `phrases`.
    pub fn log_lines(&self, phrases: &[&str]) -> Vec<String> {
        let wanted = |line: &&str| phrases.iter().any(|phrase| line.contains(phrase));
        self.log().lines().filter(wanted).map(str::to_owned).collect()
    }

    /// Waits for a line that holds `phrase`, and returns the last such line.
    #[track_caller]
    pub fn wait_for_log(&self, phrase: &str) -> String {
        wait_for(format!("{phrase:?} in the log"), || self.log_lines(&[phrase]).pop())
    }

    /// Fails if the cluster ever went through crash recovery, including after [`Self::kill`].
    #[track_caller]
    pub fn assert_no_crash(&self) {
        let signs = self.log_lines(&CRASH_SIGNS);
        assert!(signs.is_empty(), "the cluster crashed: {signs:#?}");
    }

    /// Fails if any process logged a warning or worse.
    #[track_caller]
    pub fn assert_clean_log(&self) {
        let complaints = self.log_lines(&["WARNING:", "ERROR:", "FATAL:", "PANIC:"]);
        assert!(complaints.is_empty(), "the log has complaints: {complaints:#?}");
    }
}
