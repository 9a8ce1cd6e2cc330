//! What the state machine keeps outside its state: large values, and signals that nobody has read yet.

use outlast_engine::{Event, Failure, Storage};

use super::{Store, inbox, launch};
use crate::pg::table::{RowId, Scan};
use crate::{pg, settings};

/// Longer than any real name, and short enough for an index entry.
const MAX_SIGNAL_NAME_BYTES: usize = 1000;

/// Good while the instance is locked, or has ended.
pub struct Blobs<'a> {
    pub store: &'a Store,
    pub instance: i64,
}

impl Storage for Blobs<'_> {
    fn get(&self, key: u64) -> Option<Vec<u8>> {
        let table = self.store.table(c"blob");
        table
            .first(Scan::on(c"blob_pkey", &[&self.instance, &(key as i64)]).live(true), |row| row.get("data"))
    }

    fn put(&self, key: u64, bytes: &[u8]) {
        self.remove(key);
        self.store.table(c"blob").insert(&[
            ("instance", &self.instance),
            ("key", &(key as i64)),
            ("data", &bytes),
        ]);
    }

    fn remove(&self, key: u64) {
        self.store
            .table(c"blob")
            .delete_all(Scan::on(c"blob_pkey", &[&self.instance, &(key as i64)]).live(true));
    }

    fn take_signal(&self, name: &str) -> Option<serde_json::Value> {
        let table = self.store.table(c"signal");
        let read = |row: &pg::table::Row| (row.id(), row.get::<Vec<u8>>("data"));
        let (row, data) = table.first(Scan::on(c"signal_pkey", &[&self.instance, &name]).live(true), read)?;
        table.delete(&[row]);
        Some(super::decode(&data).unwrap_or_else(|failure| pg::raise(failure)))
    }
}

pub fn clear(store: &Store, instance: i64) {
    store.table(c"blob").delete_all(Scan::on(c"blob_pkey", &[&instance]).live(true));
    store.table(c"signal").delete_all(Scan::on(c"signal_pkey", &[&instance]).live(true));
}

pub fn signal_rows(store: &Store, instance: i64) -> Vec<RowId> {
    store.table(c"signal").collect(Scan::on(c"signal_pkey", &[&instance]), usize::MAX, |row| row.id())
}

pub fn pending_signals(store: &Store, instance: i64, name: &str) -> usize {
    store.table(c"signal").collect(Scan::on(c"signal_pkey", &[&instance, &name]), usize::MAX, |_| ()).len()
}

/// Keeps a signal until a wait takes it, and prods the instance to look.
pub fn add_signal(store: &Store, instance: i64, name: &str, data: &serde_json::Value) -> Result<(), Failure> {
    if name.len() > MAX_SIGNAL_NAME_BYTES {
        return Err(Failure::new(
            "54000",
            format!("signal name is longer than {MAX_SIGNAL_NAME_BYTES} bytes"),
        ));
    }
    let (table, limit) = (store.table(c"signal"), settings::MAX_PENDING_SIGNALS.get() as usize);
    if table.collect(Scan::on(c"signal_pkey", &[&instance]), limit, |_| ()).len() >= limit {
        return Err(Failure::new("54000", format!("the instance already has {limit} pending signals"))
            .with_hint("Wait for it to read some, or raise outlast.max_pending_signals."));
    }
    let data = launch::payload("signal data", data)?;
    table.insert(&[
        ("instance", &instance),
        ("name", &name),
        ("id", &store.next_value(c"message_id")),
        ("data", &data),
    ]);
    inbox::post(store, instance, &Event::Tick);
    Ok(())
}
