//! Power losses, at random moments and at the worst ones: just as somebody outside has learnt of a row.

use std::collections::BTreeSet;

use outlast_testkit::http::{Reply, Server};

use super::disk::Disk;
use crate::workload::Workload;

const DRAW: &str = "INSERT INTO draws DEFAULT VALUES RETURNING token";

/// How a row leaves the server. Its token is random, so a step that ran again would not draw the same.
#[derive(Clone, Copy, Debug)]
pub enum Disclosure {
    /// In a `net` request, from a transaction that didn't wait for its flush.
    Request,
    /// In the request of the workflow step that follows.
    Step,
    /// As a workflow's result.
    Result,
}

impl Disclosure {
    pub const ALL: [Self; 3] = [Self::Request, Self::Step, Self::Result];
}

pub struct Power {
    disk: Disk,
    receiver: Server,
    results: Vec<String>,
    /// By all cuts together.
    pub lost_writes: usize,
}

impl Power {
    /// The workload's cluster is on `disk`.
    pub fn new(disk: Disk, workload: &Workload) -> Self {
        workload
            .cluster
            .connect()
            .execute("CREATE TABLE draws (token uuid DEFAULT gen_random_uuid()); CHECKPOINT");
        disk.watch(&workload.cluster);
        // Recording an answer flushes the WAL, which would save the row by chance before the power is cut.
        let receiver =
            Server::start(|request| if request.repeat == 0 { Reply::never() } else { Reply::text("ok") });
        Self { disk, receiver, results: Vec::new(), lost_writes: 0 }
    }

    /// Returns as soon as a new row is known outside.
    pub fn disclose(&mut self, workload: &Workload, how: Disclosure) {
        let db = workload.cluster.reconnect();
        db.execute("SET synchronous_commit = off");
        // Earlier requests may be sent again, so this one has a path of its own.
        let path = format!("/{}/", self.receiver.request_count());
        let url = self.receiver.url(&path);
        match how {
            Disclosure::Request => {
                db.execute(format!(
                    "WITH draw AS ({DRAW})
                     SELECT net.http_request('POST', '{url}' || token, store_failures_only => true, timeout_milliseconds => 600000)
                     FROM draw"
                ));
            }
            Disclosure::Step => drop(db.start(format!(
                "('{DRAW}' |=> 'draw') ~> df.http('{url}$draw.token', timeout_seconds => 600)"
            ))),
            Disclosure::Result => {
                let result = db.run(format!("'{DRAW}'"));
                return self.results.push(result["rows"][0]["token"].as_str().unwrap().to_owned());
            }
        }
        let mut seen = self.receiver.requests();
        while !seen.iter().any(|request| request.path().starts_with(&path)) {
            seen = self.receiver.wait_for(seen.len() + 1);
        }
    }

    pub fn cut(&mut self, workload: &Workload, is_lost: impl FnMut() -> bool) {
        self.lost_writes += self.disk.cut_power(&workload.cluster, is_lost);
    }

    /// The rows that are known outside, and gone.
    pub fn audit(&self, workload: &Workload) -> Vec<String> {
        let kept: BTreeSet<String> = workload.column("SELECT token FROM draws").into_iter().collect();
        let requests = self.receiver.requests();
        let sent: BTreeSet<&str> =
            requests.iter().filter_map(|request| request.path().rsplit('/').next()).collect();
        let sent = sent.into_iter().map(|token| ("a request was sent", token));
        let known = sent.chain(self.results.iter().map(|token| ("a result was read", token.as_str())));
        let gone = known.filter(|(_, token)| !kept.contains(*token));
        gone.map(|(how, token)| format!("{how} for a row that vanished: {token}")).collect()
    }
}
