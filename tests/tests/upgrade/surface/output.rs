//! The dashboard's routes, and the shape of what they and `--json` give, on a database with a little of everything.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use outlast_testkit::http::{Reply, Server};
use outlast_testkit::{Cluster, literal, process};
use serde_json::Value;

use super::Facts;
use crate::Build;

/// Makes instance 1 complete, 2 and 3 fail, and 4 to 6 wait, with 4 in a fan-out; and request 1 a dead letter.
const WORK: &str = "
    SELECT df.create_queue('q', 9, 9, 9), df.define('waits', df.wait_for_signal('never', 3600)), df.define('ends', 'SELECT 1 AS n');
    SELECT df.submit('ends', key => 'k', queue => 'q', partition_key => 'p', label => 'l', run_at => now());
    SELECT df.start('DO $x$ BEGIN RAISE ''no'' USING DETAIL = ''d'', HINT = ''h''; END $x$' |=> 'r') FROM generate_series(2, 3);
    SELECT df.start(('SELECT 1' |=> 'items') ~> df.for_each('items', 'item', df.wait_for_signal('never', 3600)));
    SELECT df.submit('waits') FROM generate_series(5, 6);
    SELECT df.schedule('s', '300 days', 'ends');
    SELECT net.http_request('POST', :url, max_attempts => 2, retry_delay => '1 ms')";

const COMMANDS: [&str; 13] = [
    "list",
    "show 00000001",
    "show 00000002",
    "show 00000004",
    "show ffffffff",
    "watch 00000001",
    "watch 00000004 --timeout 1",
    "doctor",
    "submit ends",
    "submit unknown",
    "signal 00000005 go",
    "cancel 00000005",
    "retry 00000003",
];

const ROUTES: [&str; 25] = [
    "GET /",
    "GET /api/session",
    "GET /api/overview?bucket=1min",
    "GET /api/instances?phrase=ends&status=completed&before=00000002",
    "GET /api/instances?parent=00000001",
    "GET /api/instance?id=00000001",
    "GET /api/instance?id=00000002",
    "GET /api/instance?id=00000004",
    "GET /api/instance?id=ffffffff",
    "GET /api/deliveries?status=dead&before=2",
    "GET /api/schedules",
    "GET /api/queues",
    "GET /metrics",
    "POST /api/signal?id=00000006&name=go&data=1",
    "POST /api/pause?id=00000006",
    "POST /api/resume?id=00000006",
    "POST /api/cancel?id=00000006&reason=r",
    "POST /api/retry?id=00000002",
    "POST /api/resend?id=1",
    "POST /api/pause_queue?id=q",
    "POST /api/resume_queue?id=q",
    "POST /api/pause_schedule?id=s",
    "POST /api/resume_schedule?id=s",
    "POST /api/run_schedule?id=s",
    "GET /api/unknown",
];

pub fn facts(build: &Build, cluster: &Cluster) -> Facts {
    let service = Server::start(|_| Reply::text("down").with_status(503));
    cluster.reload_with("outlast.idle_timeout", "1h");
    let db = cluster.connect();
    db.execute(WORK.replace(":url", &literal(service.url("/"))));
    db.wait_for(
        "SELECT (SELECT count(ended_at) FROM df.runs), (SELECT count(*) FROM df.waiting WHERE waiting_for = 'signal'),
                (SELECT count(*) FROM net.http_dead_letters)",
        "3|3|1",
    );

    let mut facts = Facts::new();
    facts.extend(db.lines("SELECT 'there is a health check ' || name FROM outlast.health()"));
    for line in COMMANDS {
        let output = build.outlast(cluster).args(line.split(' ')).arg("--json").output().unwrap();
        facts.insert(format!("outlast {line} ends with {}", output.status));
        let source = format!("outlast {} gives ", line.split(' ').next().unwrap());
        for json in String::from_utf8([output.stdout, output.stderr].concat()).unwrap().lines() {
            add_shape(&source, &serde_json::from_str(json).unwrap(), &mut facts);
        }
    }

    let mut ui = build.outlast(cluster);
    let mut ui =
        Dashboard(ui.args(["ui", "--listen", "0", "--json"]).stdout(Stdio::piped()).spawn().unwrap());
    let printed = BufReader::new(ui.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let printed: Value = serde_json::from_str(&printed).unwrap();
    add_shape("outlast ui gives ", &printed, &mut facts);
    for route in ROUTES {
        let (status, body) = request(&printed, route);
        facts.insert(format!("{route} answers {status}"));
        let source = format!("{} gives ", route.split('?').next().unwrap());
        if route == "GET /metrics" {
            facts.extend(
                body.lines().filter(|line| line.starts_with("# TYPE")).map(|line| source.clone() + line),
            );
        } else if route != "GET /" {
            add_shape(&source, &serde_json::from_str(&body).unwrap(), &mut facts);
        }
    }
    facts
}

struct Dashboard(Child);

impl Drop for Dashboard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The status and the body. The query of a POST is sent as its form.
fn request(dashboard: &Value, route: &str) -> (String, String) {
    let origin = dashboard["dashboard"].as_str().unwrap().split_once("/#").unwrap().0;
    let (method, target) = route.split_once(' ').unwrap();
    let (path, form) = target.split_once('?').unwrap_or((target, ""));
    let mut curl = Command::new("curl");
    curl.args(["--disable", "--silent", "--noproxy", "*", "--write-out", "\n%{http_code}", "--data", form]);
    curl.args(["--oauth2-bearer", dashboard["token"].as_str().unwrap()])
        .args((method == "GET").then_some("--get"));
    let answer = process::output(curl.arg(format!("{origin}{path}"))).unwrap();
    let (body, status) = answer.rsplit_once('\n').unwrap();
    (status.to_owned(), body.to_owned())
}

/// The path of each key, and the type of each value but null.
fn add_shape(path: &str, value: &Value, facts: &mut Facts) {
    facts.insert(path.to_owned());
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(items) => {
            items.iter().for_each(|item| add_shape(&format!("{path}[]"), item, facts));
            "an array"
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| add_shape(&format!("{path}.{key}"), field, facts));
            "an object"
        }
    };
    facts.insert(format!("{path} as {kind}"));
}
