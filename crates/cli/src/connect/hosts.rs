//! The servers that `host`, `hostaddr` and `port` list.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;

use super::settings::{Settings, invalid};
use crate::error::Result;

/// Where distributions put the socket, then where PostgreSQL does.
const SOCKET_DIRS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

pub struct Host {
    /// A name, an address, or the directory of a Unix socket.
    pub name: String,
    address: Option<IpAddr>,
    pub port: u16,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }

    pub fn name_in_passfile(&self) -> &str {
        if SOCKET_DIRS.contains(&self.name.as_str()) { "localhost" } else { &self.name }
    }

    /// What to try, in order. A Unix socket has no address.
    pub fn addresses(&self) -> io::Result<Vec<Option<IpAddr>>> {
        if self.is_socket() || self.address.is_some() {
            return Ok(vec![self.address]);
        }
        Ok((self.name.as_str(), self.port).to_socket_addrs()?.map(|found| Some(found.ip())).collect())
    }
}

pub fn list(settings: &Settings) -> Result<Vec<Host>> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"]
        .map(|key| settings.get(key).map_or(Vec::new(), |list| list.split(',').collect::<Vec<_>>()));
    let count = names.len().max(addresses.len()).max(1);
    if ![0, count].contains(&names.len()) || ![0, count].contains(&addresses.len()) {
        return Err(invalid("host and hostaddr list different numbers of servers"));
    }
    if ![0, 1, count].contains(&ports.len()) {
        return Err(invalid("give one port, or one for each host"));
    }
    let host = |index: usize| {
        let [name, address, port] =
            [names.get(index), addresses.get(index), ports.get(index).or(ports.first())]
                .map(|item| item.copied().filter(|item| !item.is_empty()));
        let port = port.unwrap_or("5432");
        let port = port.trim().parse().map_err(|_| invalid(format!("\"{port}\" is not a port")))?;
        let has_socket = |dir: &&str| Path::new(&format!("{dir}/.s.PGSQL.{port}")).exists();
        let socket_dir = || SOCKET_DIRS.into_iter().find(has_socket).unwrap_or(SOCKET_DIRS[0]);
        let host = Host {
            name: name.or(address).unwrap_or_else(socket_dir).to_owned(),
            address: address
                .map(str::parse)
                .transpose()
                .map_err(|_| invalid("hostaddr is not an IP address"))?,
            port,
        };
        if host.name.starts_with('@') {
            return Err(invalid("a socket in the abstract namespace is not supported"));
        }
        // As in libpq, it says nothing about TCP.
        if host.is_socket() && settings.get("requirepeer").is_some() {
            return Err(invalid("requirepeer is not supported: use TCP with sslmode=verify-full"));
        }
        Ok(host)
    };
    (0..count).map(host).collect()
}
