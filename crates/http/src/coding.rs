//! Undoing a response's `Content-Encoding`: one layer of gzip or deflate. Any other body is kept as it came.
//!
//! Left to libcurl, a server could stack layers so that a kilobyte takes hours to decode into nothing, or
//! choose a zstd or Brotli window of many megabytes for each transfer. libcurl also fails a response whose
//! coding it doesn't know, and servers do send the likes of `Content-Encoding: UTF-8`.

use std::io::{self, Write};

use flate2::write::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use crate::{Error, Headers};

pub(crate) const ACCEPTED: &str = "gzip, deflate";

pub(crate) enum Decoder {
    Identity,
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Zlib(ZlibDecoder<Vec<u8>>),
    /// `deflate` should have zlib's wrapper, but some servers leave it off.
    Raw(DeflateDecoder<Vec<u8>>),
}

impl Decoder {
    /// `first` is the body's first byte.
    pub fn new(headers: &Headers, first: u8) -> Self {
        let codings: Vec<String> = headers
            .iter()
            .filter(|(name, _)| name.eq_ignore_ascii_case("Content-Encoding"))
            .flat_map(|(_, value)| value.split(','))
            .map(|coding| coding.trim().to_ascii_lowercase())
            .filter(|coding| !matches!(coding.as_str(), "" | "identity"))
            .collect();
        match codings.join(",").as_str() {
            "gzip" | "x-gzip" => Self::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))),
            "deflate" if first & 0x8f == 0x08 => Self::Zlib(ZlibDecoder::new(Vec::new())),
            "deflate" => Self::Raw(DeflateDecoder::new(Vec::new())),
            _ => Self::Identity,
        }
    }

    /// Gives `keep` the output in small pieces, so that it can stop a body that expands too far.
    pub fn push(
        &mut self,
        mut bytes: &[u8],
        mut keep: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        while !bytes.is_empty() {
            let (used, output) = match self {
                Self::Identity => return keep(bytes),
                Self::Gzip(decoder) => (decoder.write(bytes), decoder.get_mut()),
                Self::Zlib(decoder) => (decoder.write(bytes), decoder.get_mut()),
                Self::Raw(decoder) => (decoder.write(bytes), decoder.get_mut()),
            };
            keep(&std::mem::take(output))?;
            match used.map_err(corrupt)? {
                // The stream has ended, and what follows it is no part of the body.
                0 => break,
                used => bytes = &bytes[used..],
            }
        }
        Ok(())
    }

    /// The last of the output.
    pub fn finish(self) -> Result<Vec<u8>, Error> {
        match self {
            Self::Identity => Ok(Vec::new()),
            Self::Gzip(decoder) => decoder.finish(),
            Self::Zlib(decoder) => decoder.finish(),
            Self::Raw(decoder) => decoder.finish(),
        }
        .map_err(corrupt)
    }
}

fn corrupt(_: io::Error) -> Error {
    Error::curl(&curl::Error::new(curl_sys::CURLE_BAD_CONTENT_ENCODING), true)
}
