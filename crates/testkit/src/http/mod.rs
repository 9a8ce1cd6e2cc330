//! A loopback HTTP and HTTPS server that records what it is sent and answers as a test scripts it.
//!
//! ```
//! use outlast_testkit::http::{Gate, Reply, Server};
//!
//! let gate = Gate::new();
//! let held = gate.clone();
//! let server = Server::start(move |request| match request.path() {
//!     "/slow" => Reply::text("at last").after(&held),
//!     "/flaky" if request.repeat == 0 => Reply::status(503),
//!     _ => Reply::text("ok"),
//! });
//! assert!(server.url("/slow").starts_with("http://127.0.0.1:"));
//! gate.open();
//! ```

mod gate;
mod reply;
mod request;
mod server;
mod tls;

pub use gate::Gate;
pub use reply::Reply;
pub use request::Request;
pub use server::{Builder, Server};
pub use tls::{Authority, Identity};
