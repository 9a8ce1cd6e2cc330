//! How long one role's work waits during another's bulk work.

use std::time::Instant;

use outlast_testkit::http::{Reply, Server};

use crate::nginx::Nginx;
use crate::report::{self, Goal, percentile};
use crate::rig::Rig;

const BULK: usize = 100_000;

pub fn neighbours() {
    let rig = Rig::start(&[]);
    let nginx = Nginx::start(&rig.cluster);
    let large = format!("[{}1]", "[1,2,3,4],".repeat(1_100_000));
    let large = Server::start(move |_| Reply::text(large.clone()));
    rig.cluster.create_role("quiet");
    rig.db.execute(format!(
        "SELECT df.grant_usage('quiet', include_http => true), df.create_queue('bulk', concurrency => 1),
                df.define('nap', df.sleep(86400)),
                df.define('fetch', (df.http('{}', 'GET') |=> 'reply')
                    ~> df.loop(df.for_each('reply.body', 'item', df.break(), keep_results => false)))",
        large.url("/")
    ));
    let quiet = rig.cluster.connect_as("quiet", "postgres");
    quiet.execute(format!(
        "SELECT df.create_queue('quiet'), df.define('timer', df.sleep_for('10 ms')), df.define('nothing', df.sleep(0)),
                df.define('request', df.http('{}', 'GET'))",
        nginx.url
    ));
    let probes = [
        ("df.submit('timer')", 10.0),
        ("df.submit('nothing', queue => 'quiet')", 0.0),
        ("df.submit('request')", 0.0),
    ];
    let submit = |more: &str| format!("SELECT count(df.submit('nap'{more})) FROM generate_series(1, {BULK})");
    let cancel = "SELECT count(df.cancel(id)) FROM df.runs WHERE workflow = 'nap' AND ended_at IS NULL";
    let any = |rows: &str| format!("SELECT EXISTS (SELECT FROM outlast.{rows})");
    for (what, statement, is_under_way) in [
        ("100,000 starts", submit(""), any("cursor WHERE wake_at < now()")),
        ("their cancel", cancel.to_owned(), any("inbox")),
        ("100,000 submissions to a queue", submit(", queue => 'bulk'"), any("queue_notice")),
        ("their cancel", cancel.to_owned(), any("inbox")),
        (
            "their purge",
            "ALTER SYSTEM SET outlast.retention = '10 s'".to_owned(),
            any("ending WHERE ended_at < now() - interval '12 s'"),
        ),
        (
            "20 replies of 11 MB",
            "SELECT df.submit('fetch') FROM generate_series(1, 20)".to_owned(),
            any("cursor"),
        ),
    ] {
        rig.db.execute(statement);
        rig.db.execute("SELECT pg_reload_conf()");
        let mut waits = Vec::new();
        while waits.is_empty() || rig.db.value(&is_under_way) == "t" {
            for (call, expected) in probes.iter().cycle().take(15) {
                let began = Instant::now();
                let id = quiet.value(format!("SELECT {call}"));
                assert_eq!(quiet.value(format!("SELECT df.await_instance('{id}', 600)")), "completed");
                waits.push(began.elapsed().as_secs_f64() * 1000.0 - expected);
            }
        }
        let name = format!("Another role's timer, admission or request during {what}, p99");
        report::figure(&name, "ms", Goal::AtMost(100.0), percentile(waits, 99));
    }
}
