//! A payment service on loopback that charges once for each Idempotency-Key.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use outlast_testkit::http::{Gate, Reply, Server};
use serde_json::json;

/// The key of each charge made, oldest first.
type Charges = Arc<Mutex<Vec<String>>>;

pub struct Payments {
    pub server: Server,
    charges: Charges,
    recovered: Gate,
}

impl Payments {
    /// After `prompt` charges it still takes the money, but withholds its answers until [`Self::recover`].
    pub fn start(prompt: usize) -> Self {
        let (charges, recovered) = (Charges::default(), Gate::new());
        let (ledger, gate) = (Arc::clone(&charges), recovered.clone());
        let server = Server::start(move |request| {
            let Some(key) = request.header("Idempotency-Key") else { return Reply::status(400) };
            let mut keys = lock(&ledger);
            let number = keys.iter().position(|known| known == key).unwrap_or_else(|| {
                keys.push(key.to_owned());
                keys.len() - 1
            });
            let reply = Reply::json(&json!({ "id": format!("ch_{number}") }));
            if number < prompt { reply } else { reply.after(&gate) }
        });
        Self { server, charges, recovered }
    }

    pub fn recover(&self) {
        self.recovered.open();
    }

    pub fn charges(&self) -> usize {
        lock(&self.charges).len()
    }
}

fn lock(charges: &Charges) -> MutexGuard<'_, Vec<String>> {
    charges.lock().unwrap_or_else(PoisonError::into_inner)
}
