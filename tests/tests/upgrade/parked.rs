//! A database with work in every kind of state (`parked.sql`), and the audit of what becomes of it.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use outlast_testkit::http::{Reply, Server};
use outlast_testkit::{Builder, Cluster, Session, files, literal, process, wait_until};
use outlast_tests::workload::{self, compare};
use tempfile::TempDir;

pub const DATABASE: &str = "parked";
pub const ROLE: &str = "app";

/// Sent before the upgrade, and again after it. Until the gate opens `/held` has no answer, and `/down` has a 503.
const REPEATED: [&str; 9] = [
    "/held/step",
    "/held/parts",
    "/held/request",
    "/down/step",
    "/down/item1",
    "/down/item2",
    "/down/failed",
    "/down/request",
    "/down/dead",
];

pub struct Parked {
    service: Server,
    is_open: Arc<AtomicBool>,
    /// Holds the library that moves the server's clock, and the offset that it reads.
    clock: TempDir,
    history: Vec<String>,
    timers: Vec<String>,
    sent_before: usize,
}

impl Parked {
    pub fn new() -> Self {
        let is_open = Arc::new(AtomicBool::new(false));
        let gate = Arc::clone(&is_open);
        let service = Server::start(move |request| match request.path().split('/').nth(1) {
            Some("held") if !gate.load(Ordering::SeqCst) => Reply::never(),
            Some("down") if !gate.load(Ordering::SeqCst) => Reply::status(503),
            _ => Reply::text(request.path()),
        });

        let clock = tempfile::tempdir().unwrap();
        let offset = clock.path().join("offset");
        files::replace(&offset, b"0", 0o644).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "tests/features/clock.c", &format!("-DOFFSET={offset:?}"), "-o"]);
        process::output(cc.arg(clock.path().join("clock.so"))).unwrap();
        // The server may be another account's.
        process::output(Command::new("chmod").args(["-R", "a+rX"]).arg(clock.path())).unwrap();
        Self { service, is_open, clock, history: Vec::new(), timers: Vec::new(), sent_before: 0 }
    }

    pub fn builder(&self) -> Builder {
        let builder = workload::cluster().env("LD_PRELOAD", self.clock.path().join("clock.so").display());
        builder.set("max_prepared_transactions", 1).set("max_worker_processes", 16)
    }

    pub fn connect(&self, cluster: &Cluster) -> Session {
        cluster.connect_as(ROLE, DATABASE)
    }

    /// Starts the work that holds no executor while it waits.
    pub fn fill(&self, cluster: &Cluster) {
        cluster.create_role(ROLE);
        cluster.create_database(DATABASE).execute(format!(
            "GRANT CREATE ON SCHEMA public TO {ROLE}; SELECT df.grant_usage('{ROLE}', include_http => true)"
        ));
        let db = self.connect(cluster);
        let url = literal(self.service.url(""));
        db.execute(format!("CREATE FUNCTION url(path text) RETURNS text RETURN {url} || path"));
        db.execute(include_str!("parked.sql"));
        db.wait_until("SELECT count(*) = 2 FROM df.waiting WHERE instance_id IN (id('paused'), id('cancelled undo')) AND waiting_for = 'signal'");
        db.execute("SELECT df.pause(id('paused')), df.signal(id('paused'), 'pause'), df.cancel(id('cancelled undo'))");
    }

    /// Adds the rest, checks that each piece is in its state, and kills the server.
    pub fn settle_and_kill(&mut self, cluster: &Cluster) {
        cluster.reload_with("outlast.max_executors", 6);
        let db = self.connect(cluster);
        db.execute(
            "SELECT park('step', 'running: sql', once('step ran') || '; SELECT await_gate()'),
                    park('undo step', 'running undoing: sql',
                         df.with_undo(once('h done'), once('h undone') || '; SELECT await_gate()') ~> df.fail('early'), 'failed')",
        );
        db.wait_for("TABLE misplaced", "");
        db.wait_for("SELECT done, total FROM df.progress(id('fan-out'))", "14|30");
        db.wait_for("SELECT count(*) FROM effects WHERE tag ^@ 'pass '", 2);
        wait_until("the first attempts", || REPEATED.iter().all(|path| self.keys(..).contains_key(*path)));
        (self.history, self.timers) = (db.lines("TABLE history"), db.lines("TABLE timers"));
        assert!(self.history.len() > 100 && self.timers.len() > 10, "{:#?} {:#?}", self.history, self.timers);

        // No worker sees this before the kill: an instance that never began, unread events, and an unsent request.
        db.execute(
            "BEGIN;
             SELECT park('never began', 'pending: worker', once('began at last')),
                    note('never queued', 'pending: queue', df.submit('plain', tagged('never queued'), queue => 'single')),
                    df.signal(id('to signal'), 'own'), df.cancel(id('to cancel'));
             INSERT INTO requests VALUES ('/up/unsent', net.http_post(url('/up/unsent'), timeout_milliseconds => 600000));
             PREPARE TRANSACTION 'unseen'",
        );
        cluster.kill();
        self.sent_before = self.service.request_count();
    }

    /// Follows [`Self::settle_and_kill`], once the server is up again.
    pub fn commit_unseen(&self, cluster: &Cluster) {
        self.connect(cluster).execute("COMMIT PREPARED 'unseen'");
    }

    /// From here on, a step or request that was cut short succeeds if it runs.
    pub fn open_gate(&self, cluster: &Cluster) {
        self.is_open.store(true, Ordering::SeqCst);
        self.connect(cluster).execute("UPDATE gate SET is_open = true");
    }

    /// Everything that an application does, each call in a transaction of its own.
    pub fn use_as_an_application(&self, cluster: &Cluster) {
        let db = self.connect(cluster);
        for statement in [
            "SELECT park('started', '', once('started in the window'))",
            "SELECT note('detached', '', df.start(once('detached'), transaction_mode => 'new'))",
            "SELECT note('submitted', '', df.submit('plain', tagged('submitted'), key => 'new key', queue => 'single'))",
            "SELECT df.signal(id('to signal in the window'), 'commit')",
            "SET LOCAL outlast.signal_delivery = immediate; SELECT df.signal(id('to signal in the window'), 'immediate')",
            "SELECT df.send(id('to signal in the window'), 'send', dedupe_key => 'once')",
            "SELECT df.cancel(id('to cancel in the window'))",
            "INSERT INTO requests VALUES ('/up/get', net.http_get(url('/up/get'), timeout_milliseconds => 600000))",
            "INSERT INTO requests VALUES ('/up/post', net.http_post(url('/up/post'), timeout_milliseconds => 600000))",
            "INSERT INTO requests VALUES ('/up/delete', net.http_delete(url('/up/delete'), timeout_milliseconds => 600000))",
            "INSERT INTO requests VALUES ('/up/put', net.http_request('PUT', url('/up/put'), timeout_milliseconds => 600000))",
            "INSERT INTO hooked VALUES (1); INSERT INTO requests SELECT '/up/webhook', max(id) FROM net.http_request_queue",
        ] {
            db.execute(statement);
        }
    }

    /// Changes if any step takes effect or any request is sent.
    pub fn progress(&self, cluster: &Cluster) -> (i64, usize) {
        (self.connect(cluster).int("SELECT count(*) FROM effects"), self.service.request_count())
    }

    /// Lets all the work go, with the clock two hours on, and returns every breach of a guarantee.
    /// The server is restarted only after the work that needs no clock has finished.
    pub fn finish_and_audit(&self, cluster: &Cluster) -> Vec<String> {
        let db = self.connect(cluster);
        db.wait_for(
            "SELECT df.status(id('step')), df.status(id('http')), df.status(id('never began'))",
            "completed|completed|completed",
        );
        let mut breaches = compare("timer", self.timers.clone(), db.lines("TABLE timers"));
        breaches.extend(db.lines(
            "SELECT what || ' was forgotten' FROM (VALUES
                 ('the key of a submission', df.submit('plain', '{\"tag\": \"queued\"}', key => 'key') = id('queued')),
                 ('the key of a signal', df.send(id('values'), 'early', dedupe_key => 'first') = 'duplicate'),
                 ('the key of a request', net.http_request('POST', url('/up/answered'), dedup_key => 'key')
                                          = (SELECT id FROM requests WHERE path = '/up/answered'))
             ) AS keys (what, is_kept) WHERE is_kept IS NOT TRUE",
        ));
        db.execute(include_str!("unpark.sql"));
        db.wait_for(
            "SELECT label, waiting_for FROM df.runs AS r LEFT JOIN df.waiting ON instance_id = id
             WHERE ended_at IS NULL AND until IS NULL AND r.id NOT IN (id('timeout'), id('over rate'))
             UNION ALL SELECT url, NULL FROM net.http_request_queue WHERE due < now() + '10 min'",
            "",
        );

        cluster.stop();
        files::replace(&self.clock.path().join("offset"), b"7200", 0o644).unwrap();
        cluster.start_again();
        let db = self.connect(cluster);
        db.wait_for(
            "SELECT id FROM df.runs WHERE ended_at IS NULL UNION ALL SELECT url FROM net.http_request_queue
             UNION ALL SELECT name FROM df.schedules WHERE next_run_at < now()",
            "",
        );
        breaches.extend(self.audit(&db));
        breaches
    }

    fn audit(&self, db: &Session) -> Vec<String> {
        let mut breaches = compare("effect", db.lines("TABLE owed"), db.lines("TABLE effects"));
        breaches.extend(db.lines(
            "SELECT format('instance %s is %s: %s', p.label, coalesce(status, 'lost'), output)
             FROM parked AS p LEFT JOIN df.runs USING (id) WHERE status IS DISTINCT FROM outcome OR failed_undo
             UNION ALL
             SELECT format('request %s has no answer', path) FROM requests AS r
             WHERE NOT EXISTS (SELECT FROM net._http_response WHERE id = r.id AND content = path)
             UNION ALL
             SELECT 'the undos ran in the wrong order'
             WHERE ARRAY(SELECT tag FROM effects WHERE tag IN ('a undone', 'b undone') ORDER BY xmin::text::bigint) <> '{b undone, a undone}'",
        ));

        let history: BTreeSet<String> = db.lines("TABLE history").into_iter().collect();
        let lost = self.history.iter().filter(|entry| !history.contains(*entry));
        breaches.extend(lost.map(|entry| format!("history lost {entry}")));
        db.execute("SELECT df.explain(id), (SELECT count(*) FROM df.nodes WHERE instance_id = r.id) FROM df.runs AS r");

        let (before, after) = (self.keys(..self.sent_before), self.keys(self.sent_before..));
        for path in REPEATED {
            if after.get(path) != Some(&before[path])
                || before[path].len() != 1
                || before[path].contains(&None)
            {
                breaches.push(format!(
                    "keys of {path}: {:?} before, {:?} after",
                    before[path],
                    after.get(path)
                ));
            }
        }
        if after.contains_key("/up/answered") {
            breaches.push("a request that had ended was sent again".into());
        }
        breaches
    }

    /// The idempotency keys that each path was sent, in a range of the requests.
    fn keys(&self, range: impl std::ops::RangeBounds<usize>) -> BTreeMap<String, BTreeSet<Option<String>>> {
        let mut keys = BTreeMap::<_, BTreeSet<_>>::new();
        for (_, request) in
            self.service.requests().iter().enumerate().filter(|(index, _)| range.contains(index))
        {
            let key = request.header("idempotency-key").map(str::to_owned);
            keys.entry(request.path().to_owned()).or_default().insert(key);
        }
        keys
    }
}
