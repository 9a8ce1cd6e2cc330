//! Going on with an instance that has ended: its failed undos, its undone steps, then the step that failed.

use outlast_graph::Kind;

use super::heap::BlobKey;
use super::protocol::Command;
use super::state::{InstancePhase, State};
use super::thread::{At, FrameData, MAIN, Names, Stop, Thread, ThreadId, ThreadRole};
use super::transition::Transition;
use super::undo_log::{self, UndoCause, UndoEntry, UndoScope, UndoStatus};
use crate::{Failure, sqlstate};

pub fn check(state: &State) -> Result<(), Failure> {
    let has_failed = state.threads.get(&MAIN).is_some_and(|main| main.unhandled().is_some());
    let why_not = match state.phase {
        InstancePhase::Ended if has_failed || state.has_failed_undo() => return Ok(()),
        InstancePhase::Ended if state.cancelled.is_some() => {
            "It was cancelled, and none of its undos failed."
        }
        InstancePhase::Ended if state.error.is_some() => "Its stored state is damaged.",
        InstancePhase::Ended => "It has completed.",
        InstancePhase::Unwinding => "Its undos are still running.",
        InstancePhase::New | InstancePhase::Redoing | InstancePhase::Running => "It has not ended.",
    };
    Err(Failure::new(sqlstate::OBJECT_NOT_IN_PREREQUISITE_STATE, "the instance has no failed step to retry")
        .with_detail(why_not)
        .with_hint("df.fork starts a new instance from a step of this one."))
}

impl Transition<'_> {
    pub fn retry_failed(&mut self) {
        self.commands.push(Command::Reopened);
        self.state.error = None;
        if !self.state.has_failed_undo() {
            return self.redo_from(self.state.log.first);
        }
        // Only the undos: whoever mends a refund doesn't mean the order to be placed again.
        self.commands.extend(self.state.cancelled.clone().map(|reason| Command::Cancelled { reason }));
        self.state.phase = InstancePhase::Unwinding;
        self.start_undoing(MAIN, UndoScope::AllFailed, UndoCause::default(), None);
    }

    /// Redoes the next undone step from `first` on. With none left, the stopped threads go on.
    pub fn redo_from(&mut self, first: Option<BlobKey>) {
        let undone =
            undo_log::entries(&self.heap, first).find(|(_, entry)| entry.status == UndoStatus::Undone);
        self.state.log.redoing = undone.as_ref().map(|(key, _)| *key);
        let Some((_, UndoEntry { node: root, path, generation, redo_names: names, .. })) = undone else {
            return self.revive();
        };
        if self.graph.get(root).is_none() {
            return self.heap.set_damaged();
        }
        self.state.phase = InstancePhase::Redoing;
        self.spawn(Thread { root, role: ThreadRole::Redo(generation), path, names, ..Thread::default() });
    }

    /// Puts a redone step's new results where its old ones are, and returns those places.
    pub fn replace_outputs(&mut self, new: &Names) -> Names {
        let Some(old) = self.state.log.redoing.and_then(|key| self.heap.read::<UndoEntry>(key)) else {
            return Names::new();
        };
        for (name, place) in &old.outputs {
            if let (Some(key), Some(result)) = (place.key(), new.get(name)) {
                self.heap.replace(key, self.heap.value(result));
            }
        }
        old.outputs
    }

    pub fn finish_redo(&mut self, id: ThreadId) {
        let thread = self.thread(id);
        let (has_succeeded, stop) = (thread.exit().is_some(), thread.stop);
        let (root, path) = (thread.root, thread.path.clone());
        self.unwind(id, 0);
        self.state.threads.remove(&id);
        let left_effects = !has_succeeded && self.forgo_redo(root, path, id);
        let Some(key) = self.state.log.redoing.take() else { return self.heap.set_damaged() };
        let Some(entry) = self.heap.read::<UndoEntry>(key) else { return };
        let next = entry.next;
        if has_succeeded {
            self.state.log.remove(&mut self.heap, key, &entry);
        } else if left_effects {
            UndoEntry { generation: self.heap.next_id(), ..entry }.save(&self.heap, key);
        }
        if has_succeeded && self.state.cancelled.is_none() {
            return self.redo_from(next);
        }
        self.state.phase = InstancePhase::Running;
        self.thread_mut(MAIN).stop = stop.or(Some(Stop::Halted));
        self.wake(MAIN);
    }

    fn revive(&mut self) {
        self.state.phase = InstancePhase::Running;
        let (graph, now) = (self.graph, self.now);
        for id in self.state.family(MAIN) {
            let thread = self.thread_mut(id);
            let has_failed = matches!(thread.stop.take(), Some(Stop::Failed(_)));
            for frame in &mut thread.frames {
                frame.closing = false;
                match (&graph.node(frame.node).kind, &mut frame.data) {
                    (Kind::Timeout { after, .. }, data) => {
                        *data = FrameData::Timeout(now.saturating_add(*after))
                    }
                    (Kind::Race { .. }, data) => *data = FrameData::None,
                    (_, FrameData::Retry(attempts)) if has_failed => {
                        attempts.forgiven = attempts.number;
                        attempts.number = attempts.number.saturating_add(1);
                    }
                    _ => {}
                }
            }
            if thread.at == At::Branches { self.review_later(id) } else { self.wake(id) }
        }
    }
}
