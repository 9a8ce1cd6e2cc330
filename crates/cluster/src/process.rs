//! Running programs and watching processes.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Pid;
pub use rustix::process::Signal;

use crate::error::{Doing, Error, Result};

/// Runs `command` to its end and returns its standard output. A failure carries all that it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let done = command.stdin(Stdio::null()).output().doing("run", command.get_program())?;
    let stdout = String::from_utf8_lossy(&done.stdout).into_owned();
    if done.status.success() {
        return Ok(stdout);
    }
    Err(Error::Command {
        program: command.get_program().display().to_string(),
        output: stdout + &String::from_utf8_lossy(&done.stderr),
    })
}

/// Signals one process, and says whether it was still there.
pub fn signal(pid: u32, signal: Signal) -> bool {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::kill_process(pid, signal).is_ok())
}

/// The direct children of `parent`. Needs Linux's `/proc`.
pub fn children(parent: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| status(pid).is_some_and(|status| status.parent == parent)).collect()
}

/// Whether any thread of the process remains. One that only waits to be reaped is not alive.
pub fn is_alive(pid: u32) -> bool {
    status(pid).is_some_and(|status| status.state != 'Z' || status.threads > 1)
}

pub(crate) fn is_stopped(pid: u32) -> bool {
    status(pid).is_some_and(|status| status.state == 'T')
}

struct Status {
    state: char,
    parent: u32,
    threads: u32,
}

fn status(pid: u32) -> Option<Status> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The fields follow the program's name, which may itself hold spaces and parentheses.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    Some(Status {
        state: fields.next()?.chars().next()?,
        parent: fields.next()?.parse().ok()?,
        threads: fields.nth(15)?.parse().ok()?,
    })
}

/// Polls `done` for up to two minutes, and says whether it came true.
pub(crate) fn eventually(mut done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !done() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}
