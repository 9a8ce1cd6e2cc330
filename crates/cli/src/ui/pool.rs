//! The dashboard's connections. One that breaks is replaced at the next request.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::connect::Connector;
use crate::database::Database;
use crate::error::{Exit, Result};

pub struct Pool {
    connector: Connector,
    idle: Mutex<Vec<Database>>,
}

impl Pool {
    /// Connects at once, so that a mistake shows in the terminal and a password is asked for there.
    pub fn open(mut connector: Connector) -> Result<Self> {
        let first = prepare(connector.log_in()?)?;
        Ok(Self { connector, idle: Mutex::new(vec![first]) })
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        let idle = self.idle().pop();
        // Testing an idle connection first is safe, whereas repeating a change that failed is not.
        let alive = idle.and_then(|mut database| database.execute("", &[]).is_ok().then_some(database));
        let mut database = alive.map_or_else(|| prepare(self.connector.connect()?), Ok)?;
        let outcome = work(&mut database);
        if !outcome.as_ref().is_err_and(|error| error.exit() == Exit::NoConnection) {
            self.idle().push(database);
        }
        outcome
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Database>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A forgotten tab must not load the server without bound.
fn prepare(mut database: Database) -> Result<Database> {
    database.execute("SET statement_timeout = '30s'", &[])?;
    Ok(database)
}
