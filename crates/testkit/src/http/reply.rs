//! What a handler answers, well-formed or not.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use super::Gate;

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    payload: Payload,
    gate: Option<Gate>,
}

#[derive(Clone)]
enum Payload {
    Body(Vec<u8>),
    Raw(Vec<u8>),
    Repeating { head: Vec<u8>, piece: Vec<u8>, pause: Duration },
}

impl Reply {
    /// That status, with an empty body.
    pub fn status(status: u16) -> Self {
        Self { status, headers: Vec::new(), payload: Payload::Body(Vec::new()), gate: None }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::status(200).header("Content-Type", "text/plain").body(text.into())
    }

    pub fn json(value: &serde_json::Value) -> Self {
        Self::status(200).header("Content-Type", "application/json").body(value.to_string())
    }

    pub fn redirect(status: u16, location: &str) -> Self {
        Self::status(status).header("Location", location)
    }

    /// Writes exactly these bytes, then closes the connection.
    pub fn raw(bytes: impl Into<Vec<u8>>) -> Self {
        Self { payload: Payload::Raw(bytes.into()), ..Self::status(0) }
    }

    /// Closes the connection without a word.
    pub fn hang_up() -> Self {
        Self::raw("")
    }

    /// Says nothing for as long as the server runs.
    pub fn never() -> Self {
        Self::hang_up().after(&Gate::new())
    }

    /// Writes `head`, then `piece` after each `pause`, until the client leaves.
    pub fn repeating(head: impl Into<Vec<u8>>, piece: impl Into<Vec<u8>>, pause: Duration) -> Self {
        let payload = Payload::Repeating { head: head.into(), piece: piece.into(), pause };
        Self { payload, ..Self::status(0) }
    }

    /// A body that never ends, as fast as the client reads.
    pub fn endless() -> Self {
        Self::repeating("HTTP/1.1 200 OK\r\n\r\n", vec![b'x'; 65536], Duration::ZERO)
    }

    /// A body that never ends, a byte at a time.
    pub fn dripping() -> Self {
        Self::repeating("HTTP/1.1 200 OK\r\n\r\n", "x", Duration::from_millis(20))
    }

    pub fn with_status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { payload: Payload::Body(body.into()), ..self }
    }

    /// Held until the gate opens. The request is recorded at once.
    pub fn after(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }

    pub(super) fn wait(&self, stopped: &AtomicBool) {
        if let Some(gate) = &self.gate {
            gate.pass(stopped);
        }
    }

    /// Returns whether the connection can carry another request.
    pub(super) fn write(
        &self,
        to: &mut impl Write,
        head_only: bool,
        stopped: &AtomicBool,
    ) -> io::Result<bool> {
        match &self.payload {
            Payload::Body(body) => {
                let mut bytes = format!("HTTP/1.1 {} Scripted\r\n", self.status).into_bytes();
                for (name, value) in &self.headers {
                    write!(bytes, "{name}: {value}\r\n")?;
                }
                write!(bytes, "Content-Length: {}\r\n\r\n", body.len())?;
                if !head_only {
                    bytes.extend_from_slice(body);
                }
                to.write_all(&bytes).map(|()| true)
            }
            Payload::Raw(bytes) => to.write_all(bytes).map(|()| false),
            Payload::Repeating { head, piece, pause } => {
                to.write_all(head)?;
                while !stopped.load(Ordering::Relaxed) {
                    to.write_all(piece)?;
                    thread::sleep(*pause);
                }
                Ok(false)
            }
        }
    }
}
