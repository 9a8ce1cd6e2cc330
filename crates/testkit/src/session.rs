//! A connection with terse helpers. Each fails the test on an error, unless its name starts with `try_`.

use std::cell::{RefCell, RefMut};
use std::fmt;
use std::sync::{Arc, Mutex};

use postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::cluster::LogReporter;
use crate::wait::{or_fail, poll};

/// Quotes `text` as a SQL string.
pub fn literal(text: impl AsRef<str>) -> String {
    format!("E'{}'", text.as_ref().replace('\\', "\\\\").replace('\'', "''"))
}

/// Quotes `name` as a SQL identifier.
pub fn ident(name: impl AsRef<str>) -> String {
    format!("\"{}\"", name.as_ref().replace('"', "\"\""))
}

/// A field that the server left out is empty, and so is the code of a broken connection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SqlError {
    /// The SQLSTATE.
    pub code: String,
    pub message: String,
    pub detail: String,
    pub hint: String,
}

impl From<postgres::Error> for SqlError {
    fn from(error: postgres::Error) -> Self {
        match error.as_db_error() {
            Some(error) => Self {
                code: error.code().code().to_owned(),
                message: error.message().to_owned(),
                detail: error.detail().unwrap_or_default().to_owned(),
                hint: error.hint().unwrap_or_default().to_owned(),
            },
            None => Self { message: format!("{:#}", anyhow::Error::new(error)), ..Self::default() },
        }
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ERROR {}: {}", self.code, self.message)?;
        let mut extras = [("DETAIL", &self.detail), ("HINT", &self.hint)].into_iter();
        extras
            .try_for_each(|(name, text)| if text.is_empty() { Ok(()) } else { write!(f, "\n{name}: {text}") })
    }
}

impl std::error::Error for SqlError {}

type Row = Vec<Option<String>>;

/// Values come back in PostgreSQL's text form (`t` for true). Of several statements, the last gives the rows.
pub struct Session {
    client: RefCell<Client>,
    notices: Arc<Mutex<Vec<String>>>,
    _reporter: LogReporter,
}

impl Session {
    pub(crate) fn open(mut config: Config, reporter: LogReporter) -> Result<Self, SqlError> {
        let notices = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&notices);
        config.notice_callback(move |notice| {
            or_fail(sink.lock()).push(format!("{}: {}", notice.severity(), notice.message()));
        });
        Ok(Self { client: RefCell::new(config.connect(NoTls)?), notices, _reporter: reporter })
    }

    /// The driver's own client, for parameters, COPY and the like.
    pub fn client(&self) -> RefMut<'_, Client> {
        self.client.borrow_mut()
    }

    /// The notices and warnings since the last call, each as `SEVERITY: message`.
    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut *or_fail(self.notices.lock()))
    }

    pub fn try_rows(&self, sql: impl AsRef<str>) -> Result<Vec<Row>, SqlError> {
        let (mut last, mut current) = (Vec::new(), Vec::new());
        for message in self.client().simple_query(sql.as_ref())? {
            match message {
                SimpleQueryMessage::Row(row) => {
                    current.push((0..row.len()).map(|i| row.get(i).map(str::to_owned)).collect());
                }
                SimpleQueryMessage::CommandComplete(_) => last = std::mem::take(&mut current),
                _ => {}
            }
        }
        Ok(last)
    }

    pub fn try_execute(&self, sql: impl AsRef<str>) -> Result<(), SqlError> {
        self.try_rows(sql).map(drop)
    }

    #[track_caller]
    fn query(&self, sql: &str) -> Vec<Row> {
        or_fail(self.try_rows(sql).map_err(|error| format!("{error}\nin: {sql:.2000}")))
    }

    #[track_caller]
    pub fn execute(&self, sql: impl AsRef<str>) {
        self.query(sql.as_ref());
    }

    /// Every row, with a null as `NULL`.
    #[track_caller]
    pub fn rows(&self, sql: impl AsRef<str>) -> Vec<Vec<String>> {
        let show =
            |row: Row| row.into_iter().map(|value| value.unwrap_or_else(|| "NULL".to_owned())).collect();
        self.query(sql.as_ref()).into_iter().map(show).collect()
    }

    /// Every row as one string, with `|` between its columns.
    #[track_caller]
    pub fn lines(&self, sql: impl AsRef<str>) -> Vec<String> {
        self.rows(sql).iter().map(|row| row.join("|")).collect()
    }

    /// The only value, or `None` for a null or no row.
    #[track_caller]
    pub fn optional(&self, sql: impl AsRef<str>) -> Option<String> {
        let sql = sql.as_ref();
        let mut values = self.query(sql).concat();
        assert!(values.len() <= 1, "expected one value, got {values:?}\nin: {sql:.2000}");
        values.pop().flatten()
    }

    /// The only value, which must not be null.
    #[track_caller]
    pub fn value(&self, sql: impl AsRef<str>) -> String {
        let sql = sql.as_ref();
        or_fail(self.optional(sql).ok_or_else(|| format!("expected a value, got none\nin: {sql:.2000}")))
    }

    #[track_caller]
    pub fn int(&self, sql: impl AsRef<str>) -> i64 {
        let text = self.value(sql);
        or_fail(text.parse().map_err(|_| format!("{text:?} is not an integer")))
    }

    #[track_caller]
    pub fn json(&self, sql: impl AsRef<str>) -> serde_json::Value {
        let text = self.value(sql);
        or_fail(serde_json::from_str(&text).map_err(|_| format!("{text:?} is not JSON")))
    }

    /// The error that `sql` must raise.
    #[track_caller]
    pub fn error(&self, sql: impl AsRef<str>) -> SqlError {
        let sql = sql.as_ref();
        match self.try_rows(sql) {
            Ok(rows) => panic!("expected an error, got {rows:?}\nin: {sql:.2000}"),
            Err(error) => error,
        }
    }

    /// Repeats `sql` until its [`Self::lines`], joined by newlines, equal `expected`.
    #[track_caller]
    pub fn wait_for(&self, sql: impl AsRef<str>, expected: impl fmt::Display) {
        let (sql, expected) = (sql.as_ref(), expected.to_string());
        let mut last = String::new();
        let reached = poll(|| {
            last = self.lines(sql).join("\n");
            (last == expected).then_some(())
        });
        assert!(reached.is_some(), "timed out waiting for {expected:?}; last saw {last:?}\nin: {sql}");
    }

    /// Repeats `sql` until it gives true.
    #[track_caller]
    pub fn wait_until(&self, sql: impl AsRef<str>) {
        self.wait_for(sql, "t");
    }

    /// Starts the workflow that the SQL expression `graph` builds, and returns its id.
    #[track_caller]
    pub fn start(&self, graph: impl AsRef<str>) -> String {
        self.value(format!("SELECT df.start({})", graph.as_ref()))
    }

    /// Waits for an instance to end, and returns `completed`, `failed` or `cancelled`.
    #[track_caller]
    pub fn finish(&self, id: &str) -> String {
        let status = format!("df.status({})", literal(id));
        self.wait_for(
            format!("SELECT CASE WHEN s IN ('completed', 'failed', 'cancelled') THEN 'an end' ELSE s END FROM {status} s"),
            "an end",
        );
        self.value(format!("SELECT {status}"))
    }

    /// Waits for an instance to complete, and returns `df.result` (JSON null if there is none).
    #[track_caller]
    pub fn result(&self, id: &str) -> serde_json::Value {
        let status = self.finish(id);
        let id = literal(id);
        assert!(
            status == "completed",
            "instance {id} is {status}: {:?}",
            self.try_rows(format!(
                "SELECT error FROM df.nodes WHERE instance_id = {id} AND error IS NOT NULL"
            ))
        );
        self.json(format!("SELECT coalesce(df.result({id}), 'null')"))
    }

    /// Starts `graph`, which must complete, and returns its result.
    #[track_caller]
    pub fn run(&self, graph: impl AsRef<str>) -> serde_json::Value {
        self.result(&self.start(graph))
    }
}
