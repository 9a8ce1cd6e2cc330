//! Cleans up after a server even if our own process is killed.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::error::{Doing, Result};

/// Reads the postmaster's current pid, a line for each change. The pipe closes however we die.
const SCRIPT: &str = r#"
trap '' HUP INT TERM
while read -r line; do pid=$line; done
if [ -n "$pid" ] && kill -QUIT "$pid"; then
    kill -CONT "$pid"
    tries=0
    while [ -e "$1/data/postmaster.pid" ] && [ $((tries += 1)) -le 300 ]; do sleep 0.1; done
fi
rm -rf -- "$1" || { sleep 2; rm -rf -- "$1"; }
"#;

/// Stops the watched postmaster and removes a directory, on drop or when this process ends.
pub(crate) struct Janitor(Child);

impl Janitor {
    pub(crate) fn hire(dir: &Path) -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "outlast-janitor"]).arg(dir).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.spawn().map(Self).doing("run", "/bin/sh")
    }

    pub(crate) fn watch(&mut self, postmaster: Option<u32>) {
        let line = postmaster.map(|pid| pid.to_string()).unwrap_or_default() + "\n";
        if let Some(pipe) = &mut self.0.stdin {
            // Fails only if someone killed the janitor, and the server is usable without it.
            let _ = pipe.write_all(line.as_bytes());
        }
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait();
    }
}
