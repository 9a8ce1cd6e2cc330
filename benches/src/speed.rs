//! Steps, latency and the caller's cost, each against a bare INSERT.

use std::path::Path;

use outlast_testkit::{checkout_root, literal, process};

use crate::report::{self, Goal, percentile};
use crate::rig::{INSERT, Rig, STEPS, WORKFLOWS, chain};

pub fn steps(runs: usize) {
    for (mode, goal) in [("synchronous", 1.0), ("pipelined", 3.0)] {
        let rig = Rig::start(&[("outlast.step_commit", mode)]);
        report::compare(&format!("Steps, {mode}"), "/s", Goal::AtLeast(goal), runs, || {
            (rig.insert_rate(), rig.step_rate())
        });
        report::compare("The same, all started by one statement", "/s", Goal::None, runs, || {
            (rig.insert_rate(), rig.step_rate_in(1))
        });
        if mode == "pipelined" {
            // No engine can be faster than the INSERTs alone, each committed in a loop inside the server.
            let script = format!(
                "SET synchronous_commit = off;\nDO $$ BEGIN FOR n IN 1..10000 LOOP {INSERT}; COMMIT; END LOOP; END $$"
            );
            let ceiling = || (rig.insert_rate(), 10_000.0 * rig.pgbench(&script, "-c 4 -t 3"));
            report::compare(
                "Its ceiling: the INSERTs alone, in a server-side loop",
                "/s",
                Goal::None,
                runs,
                ceiling,
            );
        }
    }
    wal_per_step();
}

/// On a new server, where no checkpoint adds images of whole pages.
fn wal_per_step() {
    let rig = Rig::start(&[]);
    let wal = |work: &dyn Fn()| {
        let before = rig.db.value("SELECT pg_current_wal_insert_lsn()");
        work();
        rig.number(format!("SELECT pg_current_wal_insert_lsn() - '{before}'")) / (STEPS * WORKFLOWS) as f64
    };
    let floor = wal(&|| _ = rig.pgbench(INSERT, &format!("-c 4 -t {}", STEPS * WORKFLOWS / 4)));
    let name = "WAL for each step, its share of the start and end included";
    report::figure("WAL for each bare INSERT", "B", Goal::None, floor);
    report::figure(name, "B", Goal::AtMost(600.0), wal(&|| _ = rig.step_rate()));
}

pub fn latency(runs: usize) {
    let rig = Rig::start(&[]);
    let mut tails = Vec::new();
    report::compare("One step, start to awaited, p50", "ms", Goal::AtMost(4.0), runs, || {
        let (floor, measured) = (rig.latencies(INSERT), rig.step_latencies());
        tails.push((percentile(floor.clone(), 99), percentile(measured.clone(), 99)));
        (percentile(floor, 50), percentile(measured, 50))
    });
    report::compare("The same, p99", "ms", Goal::None, runs, || tails.remove(0));
}

pub fn caller(runs: usize) {
    let rig = Rig::start(&[("outlast.enabled", "off")]);
    rig.db.execute(format!("SELECT df.define('job', {})", chain(STEPS)));
    let post = format!("net.http_post('http://127.0.0.1:1/', {})", literal(r#"{"order": 1}"#));
    for (name, call) in [("df.submit", r#"df.submit('job', '{"order": 1}')"#), ("net.http_post", &post)] {
        let measure = || (rig.insert_rate(), rig.pgbench(&format!("SELECT {call}"), "-c 4 -T 3"));
        report::compare(&format!("The caller's cost: `{name}`"), "/s", Goal::AtLeast(0.7), runs, measure);
    }
}

/// The same two workloads on DBOS. It runs a tenth as many workflows, which changes its rate little.
pub fn dbos(python: &Path, runs: usize) {
    let rig = Rig::start(&[]);
    let script = checkout_root().expect("a checkout").join("benches/peers/run_dbos.py");
    let run = |arguments: &[&str]| -> f64 {
        let url = rig.cluster.server().url("postgres");
        let output =
            process::output(std::process::Command::new(python).arg(&script).arg(url).args(arguments));
        output.expect("DBOS runs").lines().last().and_then(|line| line.parse().ok()).expect("a figure")
    };
    let (workflows, steps) = ((WORKFLOWS / 10).to_string(), STEPS.to_string());
    report::compare("DBOS: steps", "/s", Goal::None, runs, || {
        (rig.insert_rate(), run(&["rate", &workflows, &steps]))
    });
    report::compare("DBOS: one step, p50", "ms", Goal::None, runs, || {
        (percentile(rig.latencies(INSERT), 50), run(&["latency", "300", "1"]))
    });
}
