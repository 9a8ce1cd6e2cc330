//! Compressed responses.

use std::io::Read;

use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
use outlast_http::Error;
use outlast_testkit::http::{Reply, Server};

use crate::{client, get};

fn all(mut encoder: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).unwrap();
    bytes
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    all(GzEncoder::new(bytes, Compression::fast()))
}

fn receive(coding: &str, body: &[u8]) -> Result<Vec<u8>, Error> {
    let reply = Reply::status(200).header("Content-Encoding", coding).body(body);
    let server = Server::start(move |_| reply.clone());
    let outcome = get(&mut client(), &server.url("/"));
    assert_eq!(server.requests()[0].header("accept-encoding"), Some("gzip, deflate"));
    outcome.map(|response| response.body.bytes().unwrap().into_owned())
}

#[test]
fn one_layer_of_gzip_or_deflate_is_undone() {
    let text: Vec<u8> = (0..100_000).flat_map(|n: u32| n.to_string().into_bytes()).collect();
    let zlib = all(ZlibEncoder::new(&text[..], Compression::fast()));
    for (coding, body) in [
        ("gzip", gzip(&text)),
        ("identity, X-Gzip", [gzip(&text[..70_000]), gzip(&text[70_000..])].concat()),
        ("deflate", [&zlib[..], b"\r\n"].concat()),
        ("deflate", all(DeflateEncoder::new(&text[..], Compression::fast()))),
    ] {
        assert!(receive(coding, &body).unwrap() == text, "{coding}");
    }
    assert_eq!(receive("gzip", b"").unwrap(), b"");
}

#[test]
fn stacked_and_unknown_codings_are_left_as_they_came() {
    let twice = gzip(&gzip(b"text"));
    for coding in ["gzip, gzip", "zstd", "br", "UTF-8"] {
        assert_eq!(receive(coding, &twice).unwrap(), twice, "{coding}");
    }
}

#[test]
fn a_damaged_body_is_a_failure() {
    let whole = gzip(b"some text");
    for body in [&whole[..whole.len() - 10], &whole[..3], b"this is not gzip at all"] {
        assert!(matches!(receive("gzip", body), Err(Error::Transport { sent: true, .. })), "{body:?}");
    }
}
