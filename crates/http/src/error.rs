//! Why a request can't be made, and why an attempt brought no response.

use std::fmt;
use std::time::Duration;

use crate::egress::Refusal;

/// A request that is wrong in itself. No message repeats a header's value or a URL's credentials.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("invalid URL \"{url}\": {reason}")]
    Url { url: String, reason: String },
    #[error("invalid HTTP method {0:?}")]
    Method(String),
    #[error("invalid header name {0:?}")]
    HeaderName(String),
    #[error("the value of header \"{0}\" contains a line break or NUL")]
    HeaderValue(String),
    #[error("{what} is larger than the limit of {limit} bytes")]
    TooLarge { what: &'static str, limit: usize },
    #[error("timeout_milliseconds must be greater than 0")]
    Timeout,
    #[error("{0}")]
    Endpoint(String),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// `message` is libcurl's generic text, which names no host, path or secret.
    #[error("{message}")]
    Transport { message: String, sent: bool },
    /// Either the server read the request and failed, or it closed an idle connection just as the request left.
    #[error("the server dropped the request without answering")]
    Dropped,
    #[error("Timeout of {} ms reached. {phases}", limit.as_millis())]
    Timeout { limit: Duration, phases: Phases, sent: bool },
    #[error("{what} is larger than the limit of {limit} bytes")]
    ResponseTooLarge { what: &'static str, limit: usize },
}

impl Error {
    /// Whether a server may have acted on the request.
    pub fn maybe_sent(&self) -> bool {
        match self {
            Self::Invalid(_) => false,
            Self::Refused(refusal) => refusal.after_redirect,
            Self::Transport { sent, .. } | Self::Timeout { sent, .. } => *sent,
            Self::Dropped | Self::ResponseTooLarge { .. } => true,
        }
    }

    /// Whether the same request might fare better later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Transport { .. } | Self::Dropped | Self::Timeout { .. })
    }

    pub(crate) fn curl(error: &curl::Error, sent: bool) -> Self {
        Self::Transport { message: error.description().to_owned(), sent }
    }
}

/// Where the time went. The three add up to the whole attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Phases {
    pub dns: Duration,
    pub handshake: Duration,
    pub exchange: Duration,
}

impl fmt::Display for Phases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ms = |time: Duration| time.as_micros() as f64 / 1000.0;
        write!(
            f,
            "Total time: {:.6} ms (DNS time: {:.6} ms, TCP/SSL handshake time: {:.6} ms, \
             HTTP Request/Response time: {:.6} ms)",
            ms(self.dns + self.handshake + self.exchange),
            ms(self.dns),
            ms(self.handshake),
            ms(self.exchange),
        )
    }
}
