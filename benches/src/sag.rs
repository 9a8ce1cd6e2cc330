//! Whether speed holds up with size, age and time.

use std::time::{Duration, Instant};

use outlast_testkit::literal;

use crate::nginx::Nginx;
use crate::report::{self, Goal, median, percentile};
use crate::rig::{INSERT, Rig, STEPS, chain};

const MILLION: usize = 1_000_000;

pub fn linear(runs: usize) {
    let rig = Rig::start(&[]);
    let seconds = |graph: String| rig.seconds_for(&graph);
    let compare = |what: &str, small: usize, time: &dyn Fn(usize) -> f64| {
        let name = format!("{} {what}, against {small}", small * 10);
        report::compare(&name, "s", Goal::AtMost(12.0), runs, || (time(small), time(small * 10)));
    };
    let insert = literal(INSERT);
    compare("steps", 1000, &|count| {
        let step = rig.db.value(format!("SELECT df.sql({insert})"));
        let opening = r#"{"node_type":"THEN","left_node":"#.repeat(count - 1);
        seconds(literal(opening + &step + &format!(r#","right_node":{step}}}"#).repeat(count - 1)))
    });
    compare("loop passes", 5000, &|count| {
        let last = rig.db.int("SELECT nextval('effects_id_seq')") + count as i64;
        seconds(format!(
            "df.loop({} |=> 'row', 'SELECT $row < {last}')",
            literal(format!("{INSERT} RETURNING id"))
        ))
    });
    let fan_out = |count: usize| {
        let body = "'INSERT INTO effects (n) VALUES ($item.n)'";
        seconds(format!(
            "'SELECT generate_series(1, {count}) AS n' |=> 'items' ~> df.for_each('items', 'item', {body})"
        ))
    };
    compare("fan-out items", 10_000, &fan_out);
    let memory = rig.private_memory().into_values().fold(0.0, f64::max);
    report::figure("Largest worker's private memory after those", "MB", Goal::AtMost(64.0), memory);
    let nginx = Nginx::start(&rig.cluster);
    compare("queued requests", 10_000, &|count| crate::http::seconds_for(&rig, &nginx, count));
}

pub fn million(runs: usize) {
    let (empty, full) = (Rig::start(&[]), Rig::start(&[("outlast.step_commit", "pipelined")]));
    full.db.execute(format!("SELECT df.define('one', {}), df.define('nap', df.sleep(86400))", chain(1)));
    full.db.execute(format!("SELECT count(df.submit('one')) FROM generate_series(1, {MILLION})"));
    full.watch_memory("a million steps", &format!("SELECT last_value >= {MILLION} FROM effects_id_seq"));
    full.db.execute(format!("SELECT count(df.submit('nap')) FROM generate_series(1, {MILLION})"));
    full.poll(
        "SELECT started_at IS NOT NULL FROM outlast.cursor ORDER BY instance DESC, era DESC LIMIT 1",
        || (),
    );
    full.poll("SELECT NOT EXISTS (SELECT FROM outlast.cursor WHERE started_at IS NULL)", || ());
    assert_eq!(full.db.int("SELECT count(*) FROM outlast.ending"), MILLION as i64);
    full.cluster.reload_with("outlast.step_commit", "synchronous");
    // What autovacuum would do within a minute, and would otherwise do in the middle of a measurement.
    full.db.execute("TRUNCATE effects");
    full.db.execute("VACUUM ANALYZE");
    full.db.execute("CHECKPOINT");

    let name = "a million sleeping and a million finished instances, against none";
    report::compare(&format!("Steps with {name}"), "/s", Goal::AtLeast(0.9), runs, || {
        (empty.step_rate(), full.step_rate())
    });
    let latency = |rig: &Rig| percentile(rig.step_latencies(), 50);
    report::compare(&format!("Latency with {name}"), "ms", Goal::AtMost(1.2), runs, || {
        (latency(&empty), latency(&full))
    });
    report::figure(
        "Timer lateness among those, p99",
        "ms",
        Goal::AtMost(20.0),
        median(runs, || timer_lateness(&full)),
    );
    report::figure(
        "Transactions in 20 idle seconds among those",
        "",
        Goal::AtMost(0.0),
        idle_transactions(&full),
    );
}

/// From a timer's deadline to the start of the step that follows it.
fn timer_lateness(rig: &Rig) -> f64 {
    rig.db.execute("DROP TABLE IF EXISTS lateness; CREATE TABLE lateness (by interval)");
    let step = "format('INSERT INTO lateness VALUES (clock_timestamp() - %L::timestamptz)', at)";
    let times =
        "SELECT now() + interval '1 s' + n * interval '13.7 ms' AS at FROM generate_series(1, 300) AS n";
    rig.db.execute(format!("SELECT df.start(df.sleep_until(at) ~> {step}) FROM ({times}) AS times"));
    rig.poll("SELECT count(*) = 300 FROM lateness", || ());
    rig.number(
        "SELECT 1000 * extract(epoch FROM percentile_disc(0.99) WITHIN GROUP (ORDER BY by)) FROM lateness",
    )
}

/// Counted from another database, with autovacuum off, once the workers have left.
fn idle_transactions(rig: &Rig) -> f64 {
    rig.cluster.reload_with("autovacuum", "off");
    let observer = rig.cluster.connect_to("template1");
    observer.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'postgres' AND backend_type = 'client backend'");
    observer.wait_for("SELECT count(*) FROM pg_stat_activity WHERE datname = 'postgres'", 0);
    let count = || {
        observer.int("SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = 'postgres'")
    };
    std::thread::sleep(Duration::from_secs(1));
    let before = count();
    std::thread::sleep(Duration::from_secs(20));
    assert_eq!(observer.int("SELECT count(*) FROM pg_stat_activity WHERE datname = 'postgres'"), 0);
    (count() - before) as f64
}

/// Four clients, each starting a workflow and waiting for it. Returns steps a second.
fn load(rig: &Rig, options: &str) -> f64 {
    let script = format!("SELECT df.start({}) AS id \\gset\nSELECT df.await_instance(:id);", chain(STEPS));
    rig.pgbench(&script, &format!("-c 4 {options}")) * STEPS as f64
}

pub fn old_snapshot() {
    let rig = Rig::start(&[]);
    let holder = rig.cluster.connect();
    holder
        .execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*), pg_current_xact_id() FROM effects");
    let minutes: Vec<f64> = (0..5).map(|_| load(&rig, "-T 60")).collect();
    assert_eq!(holder.int("SELECT count(*) FROM effects"), 0, "the snapshot was held throughout");
    report::ratio(
        "Steps under an old snapshot, fifth minute against first",
        "/s",
        Goal::AtLeast(0.8),
        minutes[0],
        minutes[4],
    );
}

pub fn retention() {
    const HALF: u64 = 40;
    let rig = Rig::start(&[("outlast.retention", "3s"), ("autovacuum_naptime", "2s")]);
    let size = "SELECT sum(pg_total_relation_size(oid)) / 1e6 FROM pg_class WHERE relkind = 'r' AND relnamespace = 'outlast'::regnamespace";
    let began = Instant::now();
    let sizes = [(); 2].map(|()| {
        load(&rig, &format!("-R 200 -T {HALF}"));
        rig.number(size)
    });
    let name =
        format!("Tables and indexes after {} s of steady load, against {HALF} s", began.elapsed().as_secs());
    report::ratio(&name, "MB", Goal::AtMost(1.2), sizes[0], sizes[1]);
}
