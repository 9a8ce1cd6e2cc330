//! One throwaway server: its directory, its port and its postmaster.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::account::Account;
use crate::error::{Doing, Error, Result};
use crate::files;
use crate::installation::Installation;
use crate::janitor::Janitor;
use crate::port::Port;
use crate::process::{self, Signal, eventually};

pub const SUPERUSER: &str = "postgres";

/// The server gets no other variable of ours: a proxy setting, for one, would divert its requests.
const INHERITED: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "RUST_BACKTRACE"];

pub fn random_password() -> Result<String> {
    let mut bytes = [0; 12];
    File::open("/dev/urandom")
        .and_then(|mut file| file.read_exact(&mut bytes))
        .doing("read", "/dev/urandom")?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// The modes of `pg_ctl stop`.
#[derive(Clone, Copy, Debug)]
pub enum Shutdown {
    Fast,
    Immediate,
}

enum State {
    Stopped,
    Running(Child),
    /// Its shared memory outlives it until the next start.
    Killed,
}

/// Listens on 127.0.0.1 and asks for a password. It is stopped and deleted on drop, or when this process dies.
pub struct Server {
    installation: Installation,
    dir: PathBuf,
    password: String,
    environment: Vec<(OsString, OsString)>,
    state: State,
    janitor: Janitor,
    port: Port,
}

impl Server {
    /// Makes room for a server. Fill [`Self::data_dir`] with [`Self::initdb`], [`Self::copy_data`] or a backup.
    pub fn new(installation: Installation, password: String) -> Result<Self> {
        let port = Port::reserve()?;
        let dir = files::cache_dir()?.join(format!("clusters/{}-{}", std::process::id(), port.number));
        files::remove_tree(&dir)?;
        let janitor = Janitor::hire(&dir)?;
        files::create_dirs(&dir)?;
        files::set_mode(&dir, 0o700)?;
        Account::for_server().give(&dir)?;
        let environment =
            INHERITED.iter().filter_map(|&name| Some((name.into(), std::env::var_os(name)?))).collect();
        Ok(Self { installation, dir, password, environment, state: State::Stopped, janitor, port })
    }

    pub fn initdb(&self) -> Result<()> {
        let password_file = self.write_file("password", self.password.as_bytes())?;
        let mut initdb = self.server_command("initdb");
        // Checksums are the default only from 18 on, and pg_upgrade wants both sides to agree.
        initdb.args(["--auth=password", "--encoding=UTF8", "--locale=C", "--data-checksums", "--no-sync"]);
        initdb.args(["--username", SUPERUSER, "--pwfile"]).arg(password_file).arg(self.data_dir());
        process::output(&mut initdb).map(drop)
    }

    /// Starts from a copy of a stopped server's data directory.
    pub fn copy_data(&self, from: &Path) -> Result<()> {
        files::copy_tree(from, &self.data_dir(), Account::for_server())
    }

    pub fn installation(&self) -> &Installation {
        &self.installation
    }

    /// Runs other files of the same major version, from the next start.
    pub fn set_installation(&mut self, installation: Installation) {
        self.installation = installation;
    }

    /// Holds the data directory, the log and the Unix socket.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.join("data")
    }

    pub fn log_path(&self) -> PathBuf {
        self.dir.join("server.log")
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    /// The superuser's connection URL, password included.
    pub fn url(&self, database: &str) -> String {
        format!("postgresql://{SUPERUSER}:{}@127.0.0.1:{}/{database}", self.password, self.port())
    }

    /// The postmaster's, while it runs.
    pub fn pid(&self) -> Option<u32> {
        match &self.state {
            State::Running(postmaster) => Some(postmaster.id()),
            State::Stopped | State::Killed => None,
        }
    }

    /// Writes a file that the server can read, at `name` under [`Self::dir`].
    pub fn write_file(&self, name: &str, contents: &[u8]) -> Result<PathBuf> {
        let path = self.dir.join(name);
        files::replace(&path, contents, 0o600)?;
        Account::for_server().give(&path)?;
        Ok(path)
    }

    /// Appends to `postgresql.conf`, for the next start or reload.
    pub fn configure(&self, name: &str, value: &str) -> Result<()> {
        let path = self.data_dir().join("postgresql.conf");
        let quoted = value.replace('\\', "\\\\").replace('\'', "''").replace('\n', "\\n");
        let file = File::options().append(true).open(&path);
        file.and_then(|mut file| writeln!(file, "{name} = '{quoted}'")).doing("write", &path)
    }

    /// Sets a variable in the server's environment, from its next start.
    pub fn set_env(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.environment.push((name.into(), value.into()));
    }

    /// A program that touches the data directory, run as its owner.
    pub fn server_command(&self, program: &str) -> Command {
        let mut command = self.installation.command(program);
        command.env_clear().envs(self.environment.iter().cloned()).current_dir(&self.dir);
        Account::for_server().run_as(&mut command);
        command
    }

    /// The variables that connect a libpq client as the superuser.
    pub fn client_env(&self) -> [(&'static str, String); 5] {
        [
            ("PGHOST", "127.0.0.1".to_owned()),
            ("PGPORT", self.port().to_string()),
            ("PGUSER", SUPERUSER.to_owned()),
            ("PGPASSWORD", self.password.clone()),
            ("PGDATABASE", "postgres".to_owned()),
        ]
    }

    /// A client such as `psql`, set up to connect as the superuser.
    pub fn client_command(&self, program: &str) -> Command {
        let mut command = self.installation.command(program);
        command.envs(self.client_env());
        command
    }

    /// Starts the postmaster and waits until it accepts connections.
    pub fn start(&mut self) -> Result<()> {
        if self.pid().is_some() {
            return Err(self.failure("is already running"));
        }
        let mut postmaster = self.spawn()?;
        self.janitor.watch(Some(postmaster.id()));
        let mut exited = false;
        let settled = eventually(|| {
            exited = !matches!(postmaster.try_wait(), Ok(None));
            exited || self.is_ready(postmaster.id())
        });
        if exited {
            self.leave(State::Stopped);
            return Err(self.failure("exited while starting"));
        }
        self.state = State::Running(postmaster);
        if settled { Ok(()) } else { Err(self.failure("did not become ready")) }
    }

    fn spawn(&self) -> Result<Child> {
        let path = self.log_path();
        let log = File::options().create(true).append(true).open(&path).doing("open", &path)?;
        let mut postgres = self.server_command("postgres");
        postgres.arg("-D").arg(self.data_dir()).arg("-k").arg(&self.dir);
        postgres.args(["-h", "127.0.0.1", "-p", &self.port().to_string()]);
        postgres.stdin(Stdio::null()).stdout(log.try_clone().doing("open", &path)?).stderr(log);
        // Its own group keeps a terminal's Ctrl-C from reaching it.
        postgres.process_group(0).spawn().doing("run", postgres.get_program())
    }

    /// Reads the status line of `postmaster.pid`, as `pg_ctl` does. After a kill the file is a stale one.
    fn is_ready(&self, pid: u32) -> bool {
        let file = fs::read_to_string(self.data_dir().join("postmaster.pid")).unwrap_or_default();
        let lines: Vec<_> = file.lines().map(str::trim).collect();
        lines.first() == Some(&pid.to_string().as_str())
            && matches!(lines.get(7), Some(&"ready" | &"standby"))
    }

    /// Shuts down and waits for the end. Does nothing if the server is not running.
    pub fn stop(&mut self, mode: Shutdown) -> Result<()> {
        let State::Running(postmaster) = &mut self.state else { return Ok(()) };
        let request = match mode {
            Shutdown::Fast => Signal::INT,
            Shutdown::Immediate => Signal::QUIT,
        };
        process::signal(postmaster.id(), request);
        process::signal(postmaster.id(), Signal::CONT);
        if !eventually(|| !matches!(postmaster.try_wait(), Ok(None))) {
            self.kill();
            return Err(self.failure("did not shut down"));
        }
        self.leave(State::Stopped);
        Ok(())
    }

    /// Sends SIGKILL to the postmaster and all its children, and waits until they are gone.
    pub fn kill(&mut self) {
        let State::Running(postmaster) = &mut self.state else { return };
        let pid = postmaster.id();
        // Frozen, it neither forks nor reaps: the list is complete, and no pid in it can be reused.
        process::signal(pid, Signal::STOP);
        eventually(|| process::is_stopped(pid) || !process::is_alive(pid));
        let children = process::children(pid);
        for &child in &children {
            process::signal(child, Signal::KILL);
        }
        eventually(|| !children.iter().copied().any(process::is_alive));
        process::signal(pid, Signal::KILL);
        let _ = postmaster.wait();
        self.leave(State::Killed);
    }

    fn leave(&mut self, state: State) {
        self.janitor.watch(None);
        self.state = state;
    }

    /// All that the server has logged, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    pub fn log_tail(&self, lines: usize) -> String {
        let log = self.log();
        let all: Vec<_> = log.lines().collect();
        all[all.len().saturating_sub(lines)..].join("\n")
    }

    fn failure(&self, problem: &'static str) -> Error {
        Error::Server { problem, log: self.log_tail(30) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if matches!(self.state, State::Killed) {
            // Only a new postmaster knows which shared memory segments the killed one left.
            let _ = self.start();
        }
        let _ = self.stop(Shutdown::Immediate);
    }
}
