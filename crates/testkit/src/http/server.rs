//! The listener, with a thread for each connection.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use openssl::ssl::SslAcceptor;

use super::{Authority, Reply, Request};

const PATIENCE: Duration = Duration::from_secs(120);

/// Stops, and closes its connections, when dropped.
pub struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
    listener: Option<JoinHandle<()>>,
}

pub struct Builder {
    address: IpAddr,
    tls: Option<SslAcceptor>,
}

struct Shared {
    handler: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    tls: Option<SslAcceptor>,
    log: Mutex<Log>,
    changed: Condvar,
    stopped: AtomicBool,
}

#[derive(Default)]
struct Log {
    requests: Vec<Request>,
    repeats: HashMap<String, usize>,
    connections: usize,
    open: HashMap<usize, Arc<TcpStream>>,
    unanswered: usize,
    most_unanswered: usize,
}

impl Builder {
    /// Listens on another loopback address, such as `::1` or `127.0.0.2`.
    pub fn address(self, address: &str) -> Self {
        let address: IpAddr = address.parse().expect("an IP address");
        assert!(address.is_loopback());
        Self { address, ..self }
    }

    /// Serves HTTPS as `localhost` and `127.0.0.1`, with a certificate from this authority.
    pub fn tls(self, authority: &Authority) -> Self {
        Self { tls: Some(authority.acceptor(false).expect("a TLS acceptor")), ..self }
    }

    /// As `tls`, and clients must show a certificate from the same authority.
    pub fn mutual_tls(self, authority: &Authority) -> Self {
        Self { tls: Some(authority.acceptor(true).expect("a TLS acceptor")), ..self }
    }

    pub fn start(self, handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
        let listener = TcpListener::bind((self.address, 0)).expect("a free loopback port");
        let address = listener.local_addr().expect("the listener's address");
        let shared = Arc::new(Shared {
            handler: Box::new(handler),
            tls: self.tls,
            log: Mutex::default(),
            changed: Condvar::new(),
            stopped: AtomicBool::new(false),
        });
        let accepting = Arc::clone(&shared);
        Server { address, shared, listener: Some(thread::spawn(move || accept(&listener, &accepting))) }
    }
}

impl Server {
    pub fn builder() -> Builder {
        Builder { address: Ipv4Addr::LOCALHOST.into(), tls: None }
    }

    /// Plain HTTP on 127.0.0.1.
    pub fn start(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::builder().start(handler)
    }

    /// Answers everything with 200 and `ok`.
    pub fn ok() -> Self {
        Self::start(|_| Reply::text("ok"))
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// `path` begins with a slash, or is empty.
    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", if self.shared.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.log().requests.clone()
    }

    pub fn request_count(&self) -> usize {
        self.shared.log().requests.len()
    }

    /// Waits until at least `count` requests have arrived, and returns all that have.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Request> {
        let waited = self
            .shared
            .changed
            .wait_timeout_while(self.shared.log(), PATIENCE, |log| log.requests.len() < count);
        let requests = waited.unwrap().0.requests.clone();
        assert!(requests.len() >= count, "only {} of {count} requests arrived", requests.len());
        requests
    }

    /// How many connections were ever accepted.
    pub fn connections(&self) -> usize {
        self.shared.log().connections
    }

    /// The most requests that were ever waiting for their answers at once.
    pub fn peak_concurrency(&self) -> usize {
        self.shared.log().most_unanswered
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::SeqCst);
        // Only a connection gets the listener out of accept().
        if let (Ok(_), Some(listener)) = (TcpStream::connect(self.address), self.listener.take()) {
            let _ = listener.join();
        }
        for stream in self.shared.log().open.values() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

fn accept(listener: &TcpListener, shared: &Arc<Shared>) {
    for stream in listener.incoming().flatten().map(Arc::new) {
        if shared.stopped.load(Ordering::SeqCst) {
            return;
        }
        let mut log = shared.log();
        let connection = log.connections;
        log.connections += 1;
        log.open.insert(connection, Arc::clone(&stream));
        drop(log);
        let shared = Arc::clone(shared);
        thread::spawn(move || {
            let _ = stream.set_nodelay(true);
            // An error here is a client that left or failed the handshake, which tests do on purpose.
            let _ = match &shared.tls {
                Some(tls) => tls.accept(&*stream).map_or(Ok(()), |tls| shared.serve(tls, connection)),
                None => shared.serve(&*stream, connection),
            };
            shared.log().open.remove(&connection);
        });
    }
}

impl Shared {
    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }

    fn serve(&self, stream: impl Read + Write, connection: usize) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut request = Request::read(&mut stream, connection)?;
            self.record(&mut request);
            let reply = (self.handler)(&request);
            reply.wait(&self.stopped);
            self.log().unanswered -= 1;
            if !reply.write(stream.get_mut(), request.method == "HEAD", &self.stopped)? {
                return Ok(());
            }
        }
    }

    fn record(&self, request: &mut Request) {
        let mut log = self.log();
        let seen = log.repeats.entry(request.target.clone()).or_default();
        request.repeat = *seen;
        *seen += 1;
        log.requests.push(request.clone());
        log.unanswered += 1;
        log.most_unanswered = log.most_unanswered.max(log.unanswered);
        self.changed.notify_all();
    }
}
