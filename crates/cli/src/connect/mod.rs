//! Connecting as psql does.

mod passfile;
mod service;
mod settings;
mod tls;

use std::error::Error as _;
use std::io::{IsTerminal, stdin};
use std::path::Path;

use console::Term;
use postgres::config::SslMode;
use postgres::error::SqlState;
use postgres::{Client, Config};

use self::settings::Settings;
use self::tls::Tls;
use crate::args::Connection;
use crate::database::Database;
use crate::error::{Error, Result, lacks_password};

/// The settings that are handled here. The driver takes the rest, and refuses any that it doesn't know.
const HANDLED_HERE: [&str; 9] =
    ["host", "hostaddr", "port", "passfile", "sslmode", "sslrootcert", "sslcrl", "sslcert", "sslkey"];

/// Where distributions put the socket, then where PostgreSQL does.
const SOCKET_DIRS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// Everything needed to connect, as often as need be.
pub struct Connector {
    settings: Settings,
    tls: Tls,
    may_prompt: bool,
}

impl Connector {
    pub fn new(flags: &Connection) -> Result<Self> {
        let settings = Settings::gather(flags)?;
        let may_prompt = !flags.no_password && stdin().is_terminal() && Term::stderr().is_term();
        Ok(Self { tls: Tls::new(&settings)?, settings, may_prompt })
    }

    /// Connects, and asks for a password if the server wants one and there is none.
    pub fn log_in(&mut self) -> Result<Database> {
        match self.connect() {
            Err(Error::Connect { cause, .. }) if self.may_prompt && lacks_password(&cause) => {
                eprint!("Password for user {}: ", self.settings.get("user").unwrap_or_default());
                self.settings.set("password", Term::stderr().read_secure_line()?);
                self.connect()
            }
            other => other,
        }
    }

    /// Tries each host in turn.
    pub fn connect(&self) -> Result<Database> {
        let count = |key| self.settings.get(key).map_or(1, |list| list.split(',').count());
        let mut outcome = self.connect_to(0);
        for index in 1..count("host").max(count("hostaddr")) {
            outcome = outcome.or_else(|_| self.connect_to(index));
        }
        outcome.map(Database::new)
    }

    fn connect_to(&self, index: usize) -> Result<Client> {
        let (mut config, host, port) = self.configure(index)?;
        // TLS never applies to a Unix socket.
        let modes = if host.starts_with('/') { &[SslMode::Disable] } else { self.tls.modes };
        let mut attempt = |mode| config.ssl_mode(mode).connect(self.tls.connector.clone());
        let mut outcome = attempt(modes[0]);
        if let (Err(first), Some(&other)) = (&outcome, modes.get(1))
            && may_depend_on_tls(first)
        {
            outcome = match attempt(other) {
                Err(second)
                    if !lacks_password(&second) && second.code() != Some(&SqlState::INVALID_PASSWORD) =>
                {
                    outcome
                }
                better => better,
            };
        }
        outcome.map_err(|cause| Error::Connect { server: format!("{host}:{port}"), cause })
    }

    fn configure(&self, index: usize) -> Result<(Config, &str, u16)> {
        let invalid =
            |what: &dyn std::fmt::Display| Error::Usage(format!("invalid connection setting: {what}"));
        let item = |key| {
            let list = self.settings.get(key)?;
            list.split(',').nth(if list.contains(',') { index } else { 0 }).filter(|item| !item.is_empty())
        };
        let parsed = self.settings.to_text(&HANDLED_HERE).parse::<Config>();
        let mut config = parsed.map_err(|error| invalid(&error.source().unwrap_or(&error)))?;
        let port = item("port").unwrap_or("5432");
        let port = port.parse().map_err(|_| invalid(&format!("\"{port}\" is not a port")))?;
        let has_socket = |dir: &&str| Path::new(&format!("{dir}/.s.PGSQL.{port}")).exists();
        let socket_dir = || SOCKET_DIRS.into_iter().find(has_socket).unwrap_or(SOCKET_DIRS[0]);
        let host = item("host").or(item("hostaddr")).unwrap_or_else(socket_dir);
        config.host(host).port(port);
        if let Some(address) = item("hostaddr") {
            config.hostaddr(address.parse().map_err(|_| invalid(&"hostaddr"))?);
        }
        // Any bytes may be a password, and this is the one place that can give those that are not UTF-8.
        if let Some(password) = std::env::var_os("PGPASSWORD").filter(|password| !password.is_empty())
            && config.get_password().is_none()
        {
            config.password(password.as_encoded_bytes());
        }
        if config.get_password().is_none() {
            let name = if SOCKET_DIRS.contains(&host) { "localhost" } else { host };
            let [dbname, user] = ["dbname", "user"].map(|key| self.settings.get(key).unwrap_or_default());
            let file = self.settings.file("passfile", ".pgpass");
            if let Some(password) = passfile::look_up(&file, [name, &port.to_string(), dbname, user]) {
                config.password(password);
            }
        }
        Ok((config, host, port))
    }
}

/// A failed handshake, or a refusal by `pg_hba.conf`.
fn may_depend_on_tls(error: &postgres::Error) -> bool {
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) || error.to_string().contains("TLS")
}
