//! Many transfers at once on the caller's thread. Wait until the client's descriptor is readable or its
//! timeout has passed, then call `drive`. Nothing here blocks on the network.

mod hop;
mod pool;
mod transfer;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::body::Spool;
use crate::egress::{Policy, Rules};
use crate::{Error, Request, Response, sys};
use hop::Hop;
use pool::Pools;
use transfer::{Next, Transfer};

/// A transfer may need two sockets while it connects, or three descriptors for a lookup. If idle
/// connections leave it none, it waits.
const DESCRIPTORS_PER_TRANSFER: usize = 3;
const STARVED_PAUSE: Duration = Duration::from_millis(100);
/// Lets a new transfer on a kept connection get as far as sending in one `drive`.
const ROUNDS: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub policy: Policy,
    /// The environment's proxy variables are never used.
    pub proxy: Option<String>,
    pub proxy_bypass: Rules,
    /// Trusted in place of the system's certificates.
    pub ca_file: Option<PathBuf>,
    pub max_response_bytes: usize,
    pub max_transfers: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            proxy: None,
            proxy_bypass: Rules::default(),
            ca_file: None,
            max_response_bytes: 64 << 20,
            max_transfers: 200,
        }
    }
}

/// Names one attempt. Never used twice by one client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Token(usize);

#[derive(Debug)]
pub struct Finished {
    pub token: Token,
    pub outcome: Result<Response, Error>,
    pub elapsed: Duration,
}

pub struct Client {
    config: Rc<Config>,
    descriptors: usize,
    spool: Rc<Spool>,
    pools: Pools,
    transfers: HashMap<Token, Transfer>,
    deadlines: BTreeSet<(Instant, Token)>,
    /// Waiting for descriptors, and since when. Their clocks are stopped.
    starved: VecDeque<(Instant, Token, Transfer)>,
    finished: Vec<Finished>,
    tokens: usize,
}

impl Client {
    /// `descriptors` is how many the client may use. Bodies that don't fit in memory go to `spool`.
    pub fn new(config: Config, descriptors: usize, spool: PathBuf) -> io::Result<Self> {
        Ok(Self {
            pools: Pools::new(slots(&config, descriptors))?,
            config: Rc::new(config),
            descriptors,
            spool: Spool::new(spool),
            transfers: HashMap::new(),
            deadlines: BTreeSet::new(),
            starved: VecDeque::new(),
            finished: Vec::new(),
            tokens: 0,
        })
    }

    /// A connection was checked only when it was made, so none is used again. That holds for the same
    /// settings too: the file of authorities may have changed.
    pub fn configure(&mut self, config: Config) {
        self.pools.retire(slots(&config, self.descriptors));
        self.config = Rc::new(config);
    }

    /// How many transfers may be in flight at once.
    pub fn slots(&self) -> usize {
        slots(&self.config, self.descriptors)
    }

    /// The bytes of response bodies in memory, finished or not.
    pub fn buffered_bytes(&self) -> usize {
        self.spool.in_memory()
    }

    /// Starts the request's clock. Whatever happens, one `Finished` with this token follows.
    pub fn start(&mut self, request: Request) -> Token {
        self.tokens += 1;
        let token = Token(self.tokens);
        match request.check() {
            Ok(()) => self.launch(token, Transfer::new(request)),
            Err(invalid) => {
                self.finished.push(Finished { token, outcome: Err(invalid.into()), elapsed: Duration::ZERO })
            }
        }
        token
    }

    /// Nothing more is heard of the attempt.
    pub fn abort(&mut self, token: Token) {
        self.take(token);
        self.pools.abandon(token);
        self.starved.retain(|(_, other, _)| *other != token);
        self.finished.retain(|finished| finished.token != token);
    }

    /// The longest that the caller may wait before `drive`; `None` for as long as it likes.
    pub fn timeout(&self) -> Option<Duration> {
        if !self.finished.is_empty() {
            return Some(Duration::ZERO);
        }
        let deadline = self.deadlines.first().map(|(at, _)| *at);
        let fed = self.starved.front().map(|(since, ..)| *since + STARVED_PAUSE);
        let ours = deadline.into_iter().chain(fed).map(|at| at.saturating_duration_since(Instant::now()));
        ours.chain(self.pools.timeout()).min()
    }

    /// Does whatever can be done now, and returns the attempts that have ended.
    pub fn drive(&mut self) -> Vec<Finished> {
        sys::without_signals(|| {
            self.feed();
            for _ in 0..ROUNDS {
                for (token, easy, result) in self.pools.drive() {
                    self.hop_ended(token, easy, result);
                }
                if self.pools.timeout() != Some(Duration::ZERO) {
                    break;
                }
            }
            // After the sockets: a response that arrived while our caller was busy is not a timeout.
            self.expire();
        });
        std::mem::take(&mut self.finished)
    }

    fn launch(&mut self, token: Token, mut transfer: Transfer) {
        let launched = transfer.hop(&self.config, &self.spool).and_then(|hop| {
            let mut easy = self.pools.handle(hop);
            hop::configure(&mut easy, &transfer.request).map_err(|error| Error::curl(&error, false))?;
            self.pools.add(token, easy)
        });
        match launched {
            Ok(()) => {
                self.deadlines.insert((transfer.deadline(), token));
                self.transfers.insert(token, transfer);
            }
            Err(error) => self.finish(token, &transfer, Err(error)),
        }
    }

    fn take(&mut self, token: Token) -> Option<Transfer> {
        let transfer = self.transfers.remove(&token)?;
        self.deadlines.remove(&(transfer.deadline(), token));
        Some(transfer)
    }

    fn finish(&mut self, token: Token, transfer: &Transfer, outcome: Result<Response, Error>) {
        let outcome = outcome.map_err(|error| transfer.blame(error));
        self.finished.push(Finished { token, outcome, elapsed: transfer.started.elapsed() });
    }

    fn hop_ended(&mut self, token: Token, mut easy: curl::easy::Easy2<Hop>, result: Result<(), curl::Error>) {
        let next = self.take(token).map(|mut transfer| (transfer.advance(&mut easy, result), transfer));
        self.pools.recycle(easy);
        match next {
            Some((Next::Hop, transfer)) => self.launch(token, transfer),
            Some((Next::Starved, transfer)) => self.starved.push_back((Instant::now(), token, transfer)),
            Some((Next::End(outcome), transfer)) => self.finish(token, &transfer, outcome),
            None => {}
        }
    }

    fn feed(&mut self) {
        while let Some((_, token, mut transfer)) =
            self.starved.pop_front_if(|(since, ..)| since.elapsed() >= STARVED_PAUSE)
        {
            transfer.started = Instant::now();
            self.launch(token, transfer);
        }
    }

    fn expire(&mut self) {
        let now = Instant::now();
        while let Some(&(_, token)) = self.deadlines.first().filter(|(at, _)| *at <= now) {
            self.deadlines.pop_first();
            let Some(transfer) = self.transfers.remove(&token) else { continue };
            let progress = self.pools.abandon(token);
            self.finish(token, &transfer, Err(transfer.timed_out(progress)));
        }
    }
}

impl AsRawFd for Client {
    fn as_raw_fd(&self) -> RawFd {
        self.pools.descriptor()
    }
}

fn slots(config: &Config, descriptors: usize) -> usize {
    config.max_transfers.min(descriptors / DESCRIPTORS_PER_TRANSFER).max(1)
}
