//! Timers and signals.

use std::collections::BTreeSet;

use outlast_graph::{Kind, NodeId, Sleep};
use serde_json::{Value as Json, json};

use super::kinds::composite;
use super::protocol::Report;
use super::thread::{At, ThreadId, Waiting};
use super::transition::Transition;
use crate::{Micros, Value};

impl<'a> Transition<'a> {
    pub fn start_wait(&mut self, id: ThreadId, node: NodeId, until: Option<Micros>) {
        let wait = Waiting { node, since: self.now, until };
        let is_signal = matches!(self.kind(node), Kind::Signal { .. });
        if !is_signal && until.is_some_and(|until| until <= self.now) {
            self.end_wait(id, wait, None);
        } else {
            self.thread_mut(id).at = At::Wait(wait);
        }
    }

    fn end_wait(&mut self, id: ThreadId, wait: Waiting, signal: Option<&Json>) {
        let slept = |micros: i64| json!({ "slept": true, "seconds": seconds(micros.max(0)) });
        let result = match self.kind(wait.node) {
            Kind::Signal { name, .. } => {
                json!({ "signal_name": name, "timed_out": signal.is_none(), "data": signal })
            }
            Kind::Sleep(Sleep::Seconds(seconds)) => json!({ "slept": true, "seconds": seconds }),
            Kind::Sleep(Sleep::For(micros)) => slept(*micros),
            Kind::Sleep(Sleep::Until(instant)) => slept(instant.saturating_sub(wait.since)),
            Kind::WaitSchedule { .. } => json!({ "scheduled": true }),
            Kind::Sql { .. }
            | Kind::Http(_)
            | Kind::Call { .. }
            | Kind::Break { .. }
            | Kind::Fail { .. }
            | composite!() => return self.heap.set_damaged(),
        };
        self.complete_step(self.place(id, wait.node, wait.since), Value::Json(result), Report::default());
    }

    /// Takes one pending signal that something waits for, and gives it to all that do.
    pub fn deliver_signal(&mut self) -> bool {
        if !self.look_for_signals {
            return false;
        }
        let waiters = self.signal_waiters();
        let mut asked = BTreeSet::new();
        let taken = waiters
            .iter()
            .filter(|(name, ..)| asked.insert(*name))
            .find_map(|(name, ..)| self.heap.storage.take_signal(name).map(|data| (*name, data)));
        self.look_for_signals = taken.is_some();
        let Some((taken, data)) = taken else { return false };
        for (_, id, wait) in waiters.into_iter().filter(|(name, ..)| *name == taken) {
            self.end_wait(id, wait, Some(&data));
        }
        true
    }

    fn signal_waiters(&self) -> Vec<(&'a str, ThreadId, Waiting)> {
        let waiters = self.state.threads.iter().filter_map(|(id, thread)| match thread.at {
            At::Wait(wait) => match self.kind(wait.node) {
                Kind::Signal { name, .. } => Some((name.as_str(), *id, wait)),
                _ => None,
            },
            _ => None,
        });
        waiters.collect()
    }

    /// A tick may come late, when several timers are due. They fire earliest first, each with all that follows
    /// from it, so that a race has the winner that punctual ticks would have given.
    pub fn fire_timers(&mut self) {
        while !self.heap.is_damaged() {
            let mut due: Vec<_> = (self.state.threads.iter())
                .flat_map(|(id, thread)| thread.deadlines().map(move |(at, timeout)| (at, timeout, *id)))
                .filter(|(at, ..)| *at <= self.now)
                .collect();
            if due.is_empty() {
                return;
            }
            due.sort_unstable();
            for (at, timeout, id) in due {
                let thread = self.state.threads.get(&id);
                if thread.is_some_and(|thread| thread.deadlines().any(|deadline| deadline == (at, timeout))) {
                    self.fire(id, timeout);
                    self.run_until_quiet();
                }
            }
        }
    }

    fn fire(&mut self, id: ThreadId, timeout: Option<usize>) {
        match (timeout, &self.thread(id).at) {
            (Some(depth), _) => {
                self.thread_mut(id).frames[depth].closing = true;
                self.interrupt(id, true);
            }
            (None, At::Wait(wait)) => self.end_wait(id, *wait, None),
            (None, At::Delay(delay)) => self.go(id, At::Enter(delay.node)),
            (None, _) => {}
        }
    }
}

/// A whole number where it can be.
pub fn seconds(micros: i64) -> Json {
    if micros % 1_000_000 == 0 { json!(micros / 1_000_000) } else { json!(micros as f64 / 1e6) }
}
