//! A TCP port that stays ours while the server is down.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};

use crate::error::{Error, Result};

/// Below the kernel's ephemeral range, so no outgoing connection takes the port during a restart.
const FIRST: u16 = 20_000;
const COUNT: u64 = 12_000;

pub(crate) struct Port {
    pub(crate) number: u16,
    /// Holding the UDP port of the same number keeps our other processes from choosing it.
    _claim: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Result<Self> {
        let random = RandomState::new();
        let mut candidates = (0..200).map(|attempt| FIRST + (random.hash_one(attempt) % COUNT) as u16);
        candidates.find_map(Self::claim).ok_or(Error::NoPort)
    }

    fn claim(number: u16) -> Option<Self> {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        Some(Self { number, _claim: claim })
    }
}
