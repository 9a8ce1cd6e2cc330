//! Two databases that begin alike. One is driven by psql and the other by steps, both as the role `app`.

use std::collections::BTreeSet;
use std::process::Command;

use outlast_testkit::{Builder, Cluster, Session, literal, wait_until};
use postgres::fallible_iterator::FallibleIterator;
use serde_json::Value;

const NULL: &str = "\u{1}";
const FIELD_END: &str = "\u{1f}";
const ROW_END: &str = "\u{1e}";

/// All that can be seen of a statement's run.
#[derive(Debug, Default, PartialEq)]
pub struct Seen {
    /// Each cell as `name=value`.
    pub rows: Vec<BTreeSet<String>>,
    /// The SQLSTATE and message, the detail and the hint.
    pub error: Option<[String; 3]>,
    pub state: Vec<String>,
    pub notifications: Vec<String>,
    pub log: Vec<String>,
}

impl Seen {
    #[track_caller]
    pub fn only_cell(&self) -> String {
        self.rows[0].first().unwrap().clone()
    }
}

pub struct Twins {
    /// The superuser's sessions.
    pub by_psql: Session,
    pub by_step: Session,
    /// It connected before the role had its settings, so that only steps show them.
    pub submitter: Session,
    pub cluster: Cluster,
}

impl Twins {
    pub fn start(builder: Builder, role_settings: &[&str]) -> Self {
        // A step has UTC in place of the server's zone.
        let builder = builder.set("TimeZone", "UTC").set("log_line_prefix", "%b|").set("autovacuum", "off");
        let cluster = builder.set("fsync", "off").start();
        cluster.create_role("app");
        cluster.connect().execute("CREATE ROLE hat; GRANT hat TO app");
        let [by_psql, by_step] = ["by_psql", "by_step"].map(|name| {
            let admin = cluster.create_database_with(name, "OWNER app");
            admin.execute("SELECT df.grant_usage('app'); LISTEN news");
            cluster.connect_as("app", name).execute(include_str!("fixture.sql"));
            admin.execute(include_str!("observers.sql"));
            admin
        });
        let submitter = cluster.connect_as("app", "by_step");
        for setting in role_settings {
            by_step.execute(format!("ALTER ROLE app SET {setting}"));
        }
        Self { by_psql, by_step, submitter, cluster }
    }

    pub fn psql_command(&self, database: &str) -> Command {
        let mut psql = self.cluster.command("psql");
        psql.args(["-XAq", "-U", "app", "-d", database, "-F", FIELD_END, "-R", ROW_END, "-P", "footer=off"]);
        psql.args(["-P", &format!("null={NULL}"), "-v", "VERBOSITY=verbose", "-v", "SHOW_ALL_RESULTS=off"]);
        psql.env("PGCLIENTENCODING", "UTF8");
        psql
    }

    pub fn in_psql(&self, sql: &str) -> Seen {
        let logged = self.cluster.log().len();
        let output = self.psql_command("by_psql").args(["-c", sql]).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let error = (!output.status.success()).then(|| psql_error(&err));
        let mut lines = out.strip_suffix('\n').unwrap_or(&out).split(ROW_END);
        let names: Vec<_> = lines.next().unwrap().split(FIELD_END).collect();
        let row = |line: &str| {
            names.iter().zip(line.split(FIELD_END)).map(|(name, text)| cell(name, text)).collect()
        };
        // A statement that fails at its commit has sent its rows by then.
        let rows = lines.filter(|_| error.is_none()).map(row).collect();
        // The engine keeps a step's error out of the log.
        let mut log = self.log_since(logged, "client backend");
        log.truncate(log.iter().position(|line| line.starts_with("ERROR:")).unwrap_or(log.len()));
        Seen { rows, error, log, ..effects(&self.by_psql) }
    }

    pub fn as_step(&self, sql: &str) -> Seen {
        let logged = self.cluster.log().len();
        let id = self.submitter.start(format!("df.sql({})", literal(sql)));
        self.submitter.finish(&id);
        // A duration is logged after the commit.
        let busy = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'pg_outlast executor' AND state = 'active'";
        wait_until("the executor to rest", || self.by_step.int(busy) == 0);
        let run =
            self.submitter.json(format!("SELECT to_jsonb(r) - 'result' FROM df.runs r WHERE id = '{id}'"));
        let text = |key: &str| run["error"][key].as_str().unwrap_or_default();
        let message = text("message").trim_start_matches("SQL execution failed: ");
        let error = (run["status"] != "completed").then(|| {
            [format!("{}: {message}", text("sqlstate")), text("detail").into(), text("hint").into()]
        });
        let result = if error.is_none() { self.submitter.result(&id) } else { Value::Null };
        let rows = result["rows"].as_array().into_iter().flatten().map(step_row).collect();
        Seen { rows, error, log: self.log_since(logged, "pg_outlast executor"), ..effects(&self.by_step) }
    }

    /// Runs `sql` both ways, and describes any difference.
    pub fn difference(&self, sql: &str) -> Option<String> {
        let (psql, step) = (self.in_psql(sql), self.as_step(sql));
        (psql != step).then(|| {
            let [psql, step] = [psql, step].map(|seen| format!("{seen:#?}"));
            let only = |text: &str, other: &str| -> String {
                text.lines().filter(|line| !other.lines().any(|it| it == *line)).collect()
            };
            format!("{sql}\n  psql: {}\n  step: {}", only(&psql, &step), only(&step, &psql))
        })
    }

    /// Both ways must agree. Gives what they saw.
    #[track_caller]
    pub fn both(&self, sql: &str) -> Seen {
        let (psql, step) = (self.in_psql(sql), self.as_step(sql));
        assert_eq!(step, psql, "{sql}");
        step
    }

    /// The entries of one kind of process, with times and source lines masked.
    fn log_since(&self, offset: usize, process: &str) -> Vec<String> {
        let log = self.cluster.log()[offset..].replace("\n\t", " ");
        let mask = |entry: &str| match entry.strip_prefix("LOG:  duration: ") {
            Some(rest) => format!("LOG:  duration:{}", rest.split_once(" ms").unwrap().1),
            None => entry.to_owned(),
        };
        log.lines().filter_map(|line| line.strip_prefix(process)?.strip_prefix('|')).map(mask).collect()
    }
}

fn effects(admin: &Session) -> Seen {
    // A listener hears of a commit that came before its query, at the latest as that query ends.
    let state = admin.lines("SELECT observer.state()");
    let heard = admin.client().notifications().iter().map(|it| Ok(it.payload().to_owned())).collect();
    Seen { state, notifications: heard.unwrap(), ..Seen::default() }
}

/// A void is empty in psql and null in a step. Spaces in JSON mean nothing.
fn cell(name: &str, text: &str) -> String {
    match serde_json::from_str::<Value>(text) {
        Ok(object @ Value::Object(_)) => format!("{name}={object}"),
        _ if text.is_empty() && name != "empty" => format!("{name}={NULL}"),
        _ => format!("{name}={text}"),
    }
}

fn step_row(row: &Value) -> BTreeSet<String> {
    let text = |value: &Value| match value {
        Value::Null => NULL.to_owned(),
        Value::Bool(is_true) => if *is_true { "t" } else { "f" }.to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    row.as_object().unwrap().iter().map(|(name, value)| cell(name, &text(value))).collect()
}

fn psql_error(stderr: &str) -> [String; 3] {
    let start =
        stderr.find("ERROR:  ").or(stderr.find("FATAL:  ")).unwrap_or_else(|| panic!("psql: {stderr}"));
    let report = &stderr[start + "ERROR:  ".len()..];
    let field = |label: &str| {
        let mut lines = report.lines().skip_while(|line| !line.starts_with(label));
        let first = lines.next().map(|line| &line[label.len()..]);
        let goes_on = |line: &&str| !line.starts_with("LINE ") && !line.contains(":  ");
        first.into_iter().chain(lines.take_while(goes_on)).collect::<Vec<_>>().join("\n")
    };
    [field(""), field("DETAIL:  "), field("HINT:  ")]
}
