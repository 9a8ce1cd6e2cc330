//! Numbers that look random but are the same each time an instance reaches the same place.

use outlast_graph::NodeId;
use sha2::{Digest, Sha256};

/// A UUID for one run of an HTTP node. Servers remember these, so the derivation must never change.
pub fn idempotency_key(seed: &[u8; 16], node: NodeId, path: &[u64], generation: u64) -> String {
    let bytes = digest(b'k', seed, node, path, generation).to_be_bytes();
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

/// A short form of the idempotency key, for the state to know the request by.
pub fn request_id(seed: &[u8; 16], node: NodeId, path: &[u64], generation: u64) -> u64 {
    (digest(b'k', seed, node, path, generation) >> 64) as u64
}

/// From 0 up to 1, for one attempt of a retry.
pub fn jitter(seed: &[u8; 16], node: NodeId, path: &[u64], attempt: u32) -> f64 {
    f64::from(digest(b'j', seed, node, path, attempt.into()) as u32) / (f64::from(u32::MAX) + 1.0)
}

fn digest(purpose: u8, seed: &[u8; 16], node: NodeId, path: &[u64], round: u64) -> u128 {
    let mut hash = Sha256::new();
    hash.update([purpose]);
    hash.update(seed);
    for number in [node.0.into(), round].iter().chain(path) {
        hash.update(number.to_be_bytes());
    }
    hash.finalize().iter().take(16).fold(0, |bits, byte| bits << 8 | u128::from(*byte))
}
