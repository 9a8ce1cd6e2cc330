//! A server with the release build, and the measurements that several parts share.

use std::collections::BTreeMap;
use std::time::Duration;

use outlast_testkit::{Cluster, Session, literal};

pub const INSERT: &str = "INSERT INTO effects (n) VALUES (1)";
pub const STEPS: usize = 10;
pub const WORKFLOWS: usize = 5000;

pub struct Rig {
    pub cluster: Cluster,
    pub db: Session,
}

/// The expression for a workflow of `steps` INSERTs.
pub fn chain(steps: usize) -> String {
    vec![literal(INSERT); steps].join(" ~> ")
}

pub fn status_megabytes(pid: &str, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.trim().trim_end_matches(" kB").parse::<f64>().ok()? / 1024.0)
}

impl Rig {
    pub fn start(settings: &[(&str, &str)]) -> Rig {
        let builder = Cluster::builder().release().allow_loopback();
        let cluster =
            settings.iter().fold(builder, |builder, (name, value)| builder.set(name, value)).start();
        let db = cluster.connect();
        assert_eq!(
            db.lines("SELECT current_setting('fsync'), current_setting('synchronous_commit')"),
            ["on|on"]
        );
        db.execute("SET statement_timeout = 0; CREATE TABLE effects (id bigserial PRIMARY KEY, n integer)");
        Rig { cluster, db }
    }

    pub fn number(&self, sql: impl AsRef<str>) -> f64 {
        self.db.value(sql).parse().expect("a number")
    }

    /// Runs `script` with prepared statements, and returns transactions a second.
    pub fn pgbench(&self, script: &str, options: &str) -> f64 {
        let file = self.cluster.write_file("script.sql", script).display().to_string();
        let mut arguments = vec!["-n", "-M", "prepared", "-f", &file];
        arguments.extend(options.split_whitespace());
        let report = self.cluster.run("pgbench", &arguments);
        let rate =
            report.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok());
        rate.expect("pgbench reports tps")
    }

    /// The floor: INSERTs a second.
    pub fn insert_rate(&self) -> f64 {
        self.pgbench(INSERT, "-c 4 -T 3")
    }

    /// Each run's time in milliseconds, as one client sees it.
    pub fn latencies(&self, script: &str) -> Vec<f64> {
        const WARM_UP: usize = 200;
        let directory = self.cluster.path("latencies");
        std::fs::create_dir_all(&directory).expect("a directory for pgbench's log");
        self.pgbench(script, &format!("-t 3200 --log --log-prefix {}/log", directory.display()));
        let file =
            std::fs::read_dir(&directory).expect("the directory").flatten().next().expect("a log").path();
        let log = std::fs::read_to_string(&file).expect("the log");
        std::fs::remove_file(file).expect("the log is ours");
        let micros = log.lines().skip(WARM_UP).filter_map(|line| line.split(' ').nth(2)?.parse::<f64>().ok());
        micros.map(|micros| micros / 1000.0).collect()
    }

    pub fn step_latencies(&self) -> Vec<f64> {
        self.latencies(&format!("SELECT df.start({}) AS id \\gset\nSELECT df.await_instance(:id);", chain(1)))
    }

    /// Steps a second for the standard load, from the first start to the last commit. Each start is its own
    /// transaction, and competes with the steps for the machine.
    pub fn step_rate(&self) -> f64 {
        self.step_rate_in(WORKFLOWS)
    }

    /// The same, with the starts spread over this many transactions.
    pub fn step_rate_in(&self, transactions: usize) -> f64 {
        let (effects, first) = (self.effects(), self.db.int("SELECT nextval('outlast.instance_number')") + 1);
        let starts = format!(
            "SELECT df.start({}) FROM generate_series(1, {})",
            chain(STEPS),
            WORKFLOWS / transactions
        );
        self.pgbench(&starts, &format!("-t {transactions}"));
        self.await_since(first);
        assert_eq!(self.effects() - effects, (STEPS * WORKFLOWS) as i64);
        let seconds = "extract(epoch FROM max(ended_at) - min(created_at))";
        (STEPS * WORKFLOWS) as f64
            / self.number(format!("SELECT {seconds} FROM outlast.ending WHERE instance >= {first}"))
    }

    pub fn effects(&self) -> i64 {
        self.db.int("SELECT count(*) FROM effects")
    }

    /// Waits for the instances from number `first` on, without loading the server meanwhile.
    pub fn await_since(&self, first: i64) {
        let last = self.db.int("SELECT last_value FROM outlast.instance_number");
        self.db.execute(format!("SELECT df.await_instance(outlast._id({last}), 3600)"));
        self.poll(
            &format!("SELECT NOT EXISTS (SELECT FROM outlast.cursor WHERE instance >= {first})"),
            || (),
        );
    }

    pub fn poll(&self, condition: &str, mut meanwhile: impl FnMut()) {
        while self.db.value(condition) != "t" {
            meanwhile();
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    /// From an instance's start to its end.
    pub fn seconds_for(&self, graph: &str) -> f64 {
        let id = self.db.start(graph);
        assert_eq!(self.db.value(format!("SELECT df.await_instance('{id}', 3600)")), "completed");
        self.number(format!(
            "SELECT extract(epoch FROM ended_at - created_at) FROM df.runs WHERE id = '{id}'"
        ))
    }

    pub fn worker_pids(&self) -> Vec<String> {
        self.db.lines("SELECT pid FROM pg_stat_activity WHERE backend_type LIKE 'pg_outlast %'")
    }

    /// Of the workers that are there now, so they must not leave between two readings.
    pub fn cpu_seconds(&self) -> f64 {
        let nanoseconds = |pid| {
            std::fs::read_to_string(format!("/proc/{pid}/schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<f64>()
                .ok()
        };
        self.worker_pids().into_iter().filter_map(nanoseconds).sum::<f64>() / 1e9
    }

    /// Each worker's private memory in MB, by pid.
    pub fn private_memory(&self) -> BTreeMap<String, f64> {
        let of = |pid: String| status_megabytes(&pid, "RssAnon:").map(|size| (pid, size));
        self.worker_pids().into_iter().filter_map(of).collect()
    }

    /// Runs until `condition`, and reports the largest worker's memory early in the run and at its peak.
    pub fn watch_memory(&self, what: &str, condition: &str) {
        let mut samples = Vec::new();
        self.poll(condition, || samples.push(self.private_memory().into_values().fold(0.0, f64::max)));
        let peak = |samples: &[f64]| samples.iter().copied().fold(0.0, f64::max);
        let (early, all) = (peak(&samples[..samples.len().div_ceil(4)]), peak(&samples));
        crate::report::figure(
            &format!("Largest worker's private memory over {what}"),
            "MB",
            crate::report::Goal::AtMost(64.0),
            all,
        );
        crate::report::ratio(
            "The same, against its first quarter",
            "MB",
            crate::report::Goal::AtMost(1.1),
            early,
            all,
        );
    }
}
