//! Rate limits, as a sliding window: start number n waits until a period has passed since start n - limit.

use outlast_engine::Micros;

use crate::pg::table::{Row, Scan, Table};
use crate::pg::{Timestamp, ToDatum};
use crate::store::Store;

pub struct Window<'a> {
    store: &'a Store,
    queue: &'a str,
    limit: i64,
    period: Micros,
    next_serial: i64,
}

impl<'a> Window<'a> {
    pub fn open(store: &'a Store, queue: &'a str, (limit, period): (i64, Micros)) -> Self {
        let mut window = Self { store, queue, limit, period, next_serial: 0 };
        let last =
            window.table().first(Scan::on(c"queue_start_pkey", &[&queue]).backward().live(true), serial);
        window.next_serial = last.map_or(0, |last| last + 1);
        window
    }

    fn table(&self) -> Table {
        self.store.table(c"queue_start")
    }

    /// When the next start may be, if that is after `now`.
    pub fn closed_until(&self, now: Micros) -> Option<Micros> {
        let key: [&dyn ToDatum; 2] = [&self.queue, &(self.next_serial - self.limit)];
        let read = |row: &Row| row.get::<Timestamp>("started_at").0;
        let started_at = self.table().first(Scan::on(c"queue_start_pkey", &key).live(true), read)?;
        // A start that seems to lie ahead was timed by a clock that has since been set back.
        Some(started_at + self.period).filter(|until| *until > now && started_at <= now + self.period)
    }

    pub fn record(&mut self, now: Micros) {
        let (table, queue) = (self.table(), &self.queue);
        table.insert(&[("queue", queue), ("serial", &self.next_serial), ("started_at", &Timestamp(now))]);
        table
            .delete_all(Scan::on(c"queue_start_pkey", &[queue, &(self.next_serial - self.limit)]).live(true));
        self.next_serial += 1;
    }
}

fn serial(row: &Row) -> i64 {
    row.get("serial")
}
