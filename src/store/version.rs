//! Whether the loaded library and a database's schema are of one release.

use std::cmp::Ordering;

use outlast_engine::{Failure, sqlstate};

pub const LIBRARY: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, PartialEq, Eq)]
pub enum SchemaVersion {
    Current,
    /// The server has been restarted on a new release, and the extension is yet to be updated. Callers store
    /// their work, in the columns that this version has, and workers stand down.
    Older(String),
    /// Nothing may be touched: the tables may mean something else by now.
    Newer(String),
}

impl SchemaVersion {
    pub fn of(installed: String) -> Self {
        let numbers =
            |version: &str| version.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>();
        match numbers(&installed).map(|installed| Some(installed).cmp(&numbers(LIBRARY))) {
            Some(Ordering::Equal) => Self::Current,
            Some(Ordering::Less) => Self::Older(installed),
            Some(Ordering::Greater) | None => Self::Newer(installed),
        }
    }

    /// Why no work is run, and the way out.
    pub fn mismatch(&self) -> Option<Failure> {
        let (installed, hint) = match self {
            Self::Current => return None,
            Self::Older(installed) => (installed, "ALTER EXTENSION pg_outlast UPDATE;".to_owned()),
            Self::Newer(installed) => {
                (installed, format!("Install pg_outlast {installed}, and restart the server."))
            }
        };
        let message =
            format!("the pg_outlast library is version {LIBRARY}, but this database has version {installed}");
        Some(Failure::new(sqlstate::OBJECT_NOT_IN_PREREQUISITE_STATE, message).with_hint(hint))
    }
}
