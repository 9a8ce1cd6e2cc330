//! The one way to read a queue: along an index, from a watermark. No plan is involved, so it costs the same whether the
//! queue was empty or full when it was last analysed.

use std::ffi::CStr;
use std::ops::ControlFlow;

use outlast_roster::{QueuePosition, Time};

use crate::pg::table::{Row, Scan, Table};
use crate::pg::{Timestamp, ToDatum};

/// An index on (`prefix` columns, `time`, `id`).
pub struct QueueIndex<'a> {
    pub table: Table,
    pub index: &'static CStr,
    pub prefix: Vec<Box<dyn ToDatum + 'a>>,
    pub time: &'static str,
    pub id: &'static str,
}

impl QueueIndex<'static> {
    /// The usual kind: on (stamp, `time`, instance).
    pub fn of_instances(
        store: &super::Store,
        table: Table,
        index: &'static CStr,
        time: &'static str,
    ) -> Self {
        Self { table, index, prefix: vec![Box::new(store.stamp())], time, id: "instance" }
    }
}

impl QueueIndex<'_> {
    /// Up to `limit` entries, from `from` on.
    pub fn read(&self, from: QueuePosition, limit: usize) -> Vec<QueuePosition> {
        let mut found = Vec::new();
        self.scan(from, |position, _| {
            found.push(position);
            if found.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        found
    }

    pub fn scan(&self, from: QueuePosition, mut visit: impl FnMut(QueuePosition, &Row) -> ControlFlow<()>) {
        let mut prefix: Vec<&dyn ToDatum> = self.prefix.iter().map(Box::as_ref).collect();
        let mut scan = |prefix: &[&dyn ToDatum], bound: &dyn ToDatum| {
            let mut flow = ControlFlow::Continue(());
            self.table.scan(Scan::on(self.index, prefix).at_least(bound), |row| {
                flow =
                    visit(QueuePosition { at: row.get::<Timestamp>(self.time).0, id: row.get(self.id) }, row);
                flow
            });
            flow
        };
        let (at, mut later): (_, Time) = (Timestamp(from.at), from.at);
        // Starting inside a run of equal times takes a scan of its own, or each batch would pass the run again.
        if from.id > 0 {
            prefix.push(&at);
            if scan(&prefix, &from.id).is_break() {
                return;
            }
            prefix.pop();
            later = later.saturating_add(1);
        }
        let _ = scan(&prefix, &Timestamp(later));
    }
}
