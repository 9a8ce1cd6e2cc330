//! A real PostgreSQL for one test.

mod builder;
mod log;
mod programs;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use outlast_cluster::process::{self, Signal};
use outlast_cluster::{Installation, SUPERUSER, Server, Shutdown};

pub use builder::{Builder, staged, staged_release, upgrade_pair};
pub(crate) use log::LogReporter;

use crate::session::{Session, SqlError, ident, literal};
use crate::wait::{or_fail, wait_for, wait_until};

/// Stopped and deleted on drop, or when the test process dies, so it may also live in a `static`.
///
/// ```no_run
/// let cluster = outlast_testkit::Cluster::builder().set("outlast.max_executors", 2).start();
/// let db = cluster.connect();
/// assert_eq!(db.run("'SELECT 7 AS n'")["rows"][0]["n"], 7);
/// ```
pub struct Cluster {
    // Declared first, so that it reads the log before the server deletes it.
    reporter: LogReporter,
    server: Mutex<Server>,
    recipe: Builder,
}

impl Cluster {
    /// Stock settings, the library preloaded, and the extension in the database `postgres`.
    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn builder() -> Builder {
        Builder::new()
    }

    fn new(server: Server, recipe: Builder) -> Self {
        Self { reporter: LogReporter(server.log_path()), server: Mutex::new(server), recipe }
    }

    /// For what has no helper here. The cluster's other methods wait until the guard is dropped.
    pub fn server(&self) -> MutexGuard<'_, Server> {
        self.server.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn port(&self) -> u16 {
        self.server().port()
    }

    pub fn major(&self) -> u32 {
        self.server().installation().major
    }

    /// The password of the superuser and of every role from [`Self::create_role`].
    pub fn password(&self) -> String {
        self.server().password().to_owned()
    }

    /// A place for a scratch file, deleted with the cluster.
    pub fn path(&self, name: &str) -> PathBuf {
        self.server().dir().join(name)
    }

    /// Writes a scratch file that the server can read, such as a CA certificate.
    #[track_caller]
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        or_fail(self.server().write_file(name, contents.as_ref()))
    }

    /// The superuser's session in `postgres`.
    #[track_caller]
    pub fn connect(&self) -> Session {
        self.connect_to("postgres")
    }

    #[track_caller]
    pub fn connect_to(&self, database: &str) -> Session {
        self.connect_as(SUPERUSER, database)
    }

    #[track_caller]
    pub fn connect_as(&self, role: &str, database: &str) -> Session {
        or_fail(self.try_connect_as(role, database))
    }

    pub fn try_connect_as(&self, role: &str, database: &str) -> Result<Session, SqlError> {
        self.try_connect_through(self.port(), role, database)
    }

    /// The same through another port of this machine, such as a pooler's.
    pub fn try_connect_through(&self, port: u16, role: &str, database: &str) -> Result<Session, SqlError> {
        let mut config = postgres::Config::new();
        config.host("127.0.0.1").port(port).user(role).password(self.password()).dbname(database);
        // A statement that hangs fails its test instead of stalling the suite.
        config.options("-c statement_timeout=120s");
        Session::open(config, self.reporter.clone())
    }

    /// Connects once the server accepts it, as after a backend's crash.
    #[track_caller]
    pub fn reconnect(&self) -> Session {
        wait_for("the server to accept connections", || self.try_connect_as(SUPERUSER, "postgres").ok())
    }

    /// Creates a database with the extension (unless the cluster was built without), and connects to it.
    #[track_caller]
    pub fn create_database(&self, name: &str) -> Session {
        self.create_database_with(name, "")
    }

    /// The same with options of CREATE DATABASE, such as `ENCODING 'LATIN1'`.
    #[track_caller]
    pub fn create_database_with(&self, name: &str, options: &str) -> Session {
        // Only template0 allows another encoding.
        let template = if options.contains("TEMPLATE") { "" } else { "TEMPLATE template0" };
        self.connect().execute(format!("CREATE DATABASE {} {template} {options}", ident(name)));
        let session = self.connect_to(name);
        if self.recipe.creates_extension() {
            session.execute("CREATE EXTENSION IF NOT EXISTS pg_outlast");
        }
        session
    }

    /// Creates a role that can log in and has no other right.
    #[track_caller]
    pub fn create_role(&self, name: &str) {
        self.connect().execute(format!(
            "CREATE ROLE {} LOGIN PASSWORD {}",
            ident(name),
            literal(self.password())
        ));
    }

    /// Changes `postgresql.conf` for the next start or reload.
    #[track_caller]
    pub fn configure(&self, name: &str, value: impl ToString) {
        or_fail(self.server().configure(name, &value.to_string()));
    }

    /// Changes a setting and reloads. On return new sessions have it, and every process has been signalled.
    #[track_caller]
    pub fn reload_with(&self, name: &str, value: impl ToString) {
        let loaded_at = || self.connect().value("SELECT pg_conf_load_time()");
        let before = loaded_at();
        self.configure(name, value);
        process::signal(self.postmaster_pid(), Signal::HUP);
        wait_until("the reload", || loaded_at() != before);
        let refusal = self.connect().optional(format!(
            "SELECT error FROM pg_file_settings WHERE name = {} ORDER BY seqno DESC LIMIT 1",
            literal(name)
        ));
        assert_eq!(refusal, None, "the server did not apply {name}");
    }

    #[track_caller]
    pub fn postmaster_pid(&self) -> u32 {
        or_fail(self.server().pid().ok_or("the server is not running"))
    }

    /// Signals a process if it is one of this server's, and says whether it was.
    #[track_caller]
    pub fn signal(&self, pid: u32, signal: Signal) -> bool {
        let postmaster = self.postmaster_pid();
        (pid == postmaster || process::children(postmaster).contains(&pid)) && process::signal(pid, signal)
    }

    /// A fast shutdown.
    #[track_caller]
    pub fn stop(&self) {
        or_fail(self.server().stop(Shutdown::Fast));
    }

    /// SIGKILL for the postmaster and all its children.
    pub fn kill(&self) {
        self.server().kill();
    }

    /// Starts on the same port after [`Self::stop`] or [`Self::kill`]. Older sessions are dead.
    #[track_caller]
    pub fn start_again(&self) {
        or_fail(self.server().start());
    }

    /// As [`Self::start_again`], on another stage's library and scripts.
    #[track_caller]
    pub fn start_on(&self, installation: &Installation) {
        self.server().set_installation(installation.clone());
        self.start_again();
    }

    #[track_caller]
    pub fn restart(&self) {
        self.stop();
        self.start_again();
    }

    #[track_caller]
    pub fn kill_and_restart(&self) {
        self.kill();
        self.start_again();
    }
}
