//! `for_each`: items and results stay in storage, and only the running items are in the state.

use std::ops::Range;

use outlast_graph::{ForEach, NodeId};
use serde_json::{Value as Json, json};

use super::heap::{Blob, Datum, INLINE_BYTES, Key};
use super::run::Run;
use super::thread::{At, Batch, Data, Exit, Names, Role, Thread, ThreadId};
use crate::value::json_rows;
use crate::{Failure, Rows, Value, sqlstate, template};

/// Each event costs time in proportion to the instance's threads, so no `concurrency` takes it past this many.
const MAX_THREADS: usize = 1024;
/// Starting an item reads its whole chunk, so chunks are small.
const CHUNK_BYTES: usize = 2048;
const MAX_CHUNK_ITEMS: usize = 64;
/// How many bytes of results the state gathers before they are stored.
const RESULT_BUFFER_BYTES: usize = 2 * INLINE_BYTES;
/// What a buffered result takes beyond its own size.
const RESULT_OVERHEAD_BYTES: usize = 24;

impl Run<'_> {
    pub fn start_items(&mut self, id: ThreadId, node: NodeId, each: &ForEach) -> Result<(), Failure> {
        let source = template::lookup(&each.source, &self.visible(id))?;
        let Some(total) = item_count(&source) else {
            let message = format!("df.for_each: '{}' is neither rows nor a JSON array", each.source);
            return Err(Failure::new(sqlstate::DATATYPE_MISMATCH, message));
        };
        let per_chunk = (CHUNK_BYTES * total / source.size().max(1)).clamp(1, MAX_CHUNK_ITEMS);
        let items = (0..total).step_by(per_chunk).rev().fold(None, |next: Option<Key>, start| {
            Some(self.heap.add(Blob::Items(slice(&source, start..total.min(start + per_chunk)), next)))
        });
        self.open_frame(id, node);
        self.put_batch(id, Box::new(Batch { total: total as u64, items, ..Batch::default() }));
        self.go(id, At::Branches);
        Ok(())
    }

    fn put_batch(&mut self, id: ThreadId, batch: Box<Batch>) {
        if let Some(data) = self.top_data(id) {
            *data = Data::ForEach(batch);
        }
    }

    pub fn review_items(&mut self, id: ThreadId, node: NodeId, each: &ForEach) {
        let Some(Data::ForEach(mut batch)) = self.top_data(id).map(std::mem::take) else {
            return self.heap.set_damaged();
        };
        self.gather_results(id, each, &mut batch);
        let fits = self.check_size("The results of df.for_each", batch.result_bytes);
        let has_failed = fits.is_err() || self.kids(id).any(|(_, kid)| kid.fault().is_some());
        if has_failed {
            self.close_branches(id, false);
        } else if !self.is_stopping(id) && self.kids(id).all(|(_, kid)| kid.exit().is_none()) {
            self.start_more_items(id, each, &mut batch);
        }
        let result = (batch.done == batch.total && fits.is_ok()).then(|| self.batch_result(each, &mut batch));
        self.put_batch(id, batch);
        if !self.kids(id).all(|(_, kid)| kid.is_settled()) || self.end_early(id) {
            return;
        }
        match (result, fits) {
            (Some(result), _) => {
                let exit = self.completed(node, result);
                self.complete_frame(id, exit);
            }
            (None, Err(failure)) => self.raise(id, failure.at(node), None),
            (None, Ok(())) => self.halt(id),
        }
    }

    /// Takes the results of finished items. One that broke out stays, and no more items start.
    fn gather_results(&mut self, id: ThreadId, each: &ForEach, batch: &mut Batch) {
        for kid in std::mem::take(&mut self.thread_mut(id).kids) {
            let thread = self.thread(kid);
            let (Some(exit @ (Exit::Value(_) | Exit::Failed(_))), Some(&number)) =
                (thread.exit().cloned(), thread.path.last())
            else {
                self.thread_mut(id).kids.push(kid);
                continue;
            };
            self.state.threads.remove(&kid);
            batch.done += 1;
            batch.failed += u64::from(matches!(exit, Exit::Failed(_)));
            if each.keep_results {
                self.keep_result(batch, number, exit);
            }
        }
    }

    fn keep_result(&mut self, batch: &mut Batch, number: u64, exit: Exit) {
        let json = || self.heap.value(exit.datum()).to_json();
        // Rows carry their columns' types, which the array has no use for.
        let (bytes, result) = match (&exit, exit.datum()) {
            (Exit::Failed(_), _) => self.sized(json!({ "error": json() })),
            (_, Datum::Inline(_)) => self.sized(json()),
            (_, stored) => (Value::Json(json()).size(), stored.clone()),
        };
        batch.result_bytes += bytes;
        batch.results.push((number, result));
        let buffered = |(_, result): &(u64, Datum)| {
            RESULT_OVERHEAD_BYTES + if result.key().is_some() { 0 } else { result.size() }
        };
        if batch.results.iter().map(buffered).sum::<usize>() > RESULT_BUFFER_BYTES {
            batch.earlier_results = Some(self.store_results(batch));
        }
    }

    fn sized(&mut self, json: Json) -> (usize, Datum) {
        let datum = self.heap.hold(Value::Json(json));
        (datum.size(), datum)
    }

    fn store_results(&mut self, batch: &mut Batch) -> Key {
        self.heap.add(Blob::Array(std::mem::take(&mut batch.results), batch.earlier_results))
    }

    fn batch_result(&mut self, each: &ForEach, batch: &mut Batch) -> Datum {
        if each.keep_results {
            return Datum::Stored(self.store_results(batch), batch.result_bytes);
        }
        let Batch { total, failed, .. } = *batch;
        self.heap.hold(Value::Json(json!({ "total": total, "succeeded": total - failed, "failed": failed })))
    }

    fn start_more_items(&mut self, id: ThreadId, each: &ForEach, batch: &mut Batch) {
        // The first item always starts, or an outer `for_each` could leave an inner one no room for ever.
        let has_room = |running: usize, threads: usize| {
            running == 0 || (running < each.concurrency as usize && threads < MAX_THREADS)
        };
        while has_room(self.thread(id).kids.len(), self.state.threads.len())
            && let Some(item) = self.next_item(batch)
        {
            batch.started += 1;
            let mut path = self.thread(id).current_path();
            path.push(batch.started);
            let names = Names::from([(each.item.clone(), self.heap.hold(item))]);
            let (root, parent) = (each.body, Some(id));
            let kid = self.spawn(Thread { root, parent, role: Role::Item, path, names, ..Thread::default() });
            self.thread_mut(id).kids.push(kid);
        }
    }

    fn next_item(&self, batch: &mut Batch) -> Option<Value> {
        let item = self.item_in(batch.items?, batch);
        if item.is_none() {
            self.heap.set_damaged();
        }
        item
    }

    fn item_in(&self, chunk: Key, batch: &mut Batch) -> Option<Value> {
        let blob = self.heap.blob(chunk)?;
        let Blob::Items(chunk, next) = &*blob else { return None };
        let item = match chunk {
            Value::Json(Json::Array(items)) => Value::Json(items.get(batch.offset)?.clone()),
            rows => slice(rows, batch.offset..batch.offset + 1),
        };
        batch.offset += 1;
        if Some(batch.offset) >= item_count(chunk) {
            (batch.items, batch.offset) = (*next, 0);
        }
        Some(item)
    }
}

fn item_count(source: &Value) -> Option<usize> {
    match source {
        Value::Json(Json::Array(items)) => Some(items.len()),
        other => other.row_count(),
    }
}

/// Some of the items, in the same form as the whole.
fn slice(source: &Value, range: Range<usize>) -> Value {
    match source {
        Value::Rows(Rows { columns, rows, .. }) => Value::Rows(Rows {
            columns: columns.clone(),
            rows: rows.get(range).unwrap_or_default().to_vec(),
            changed: false,
        }),
        Value::Json(Json::Array(items)) => Value::Json(items.get(range).unwrap_or_default().into()),
        Value::Json(json) => {
            let rows = json_rows(json).and_then(|rows| rows.get(range)).unwrap_or_default();
            Value::Json(json!({ "rows": rows, "row_count": rows.len() }))
        }
    }
}
