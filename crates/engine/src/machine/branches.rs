//! JOIN and RACE, and what `for_each` shares with them.

use outlast_graph::{Kind, NodeId};

use super::heap::{Blob, Datum};
use super::protocol::Report;
use super::run::Run;
use super::thread::{At, Data, Exit, Fault, Role, Stop, Thread, ThreadId};
use super::undo_log::{Scope, Why};
use crate::{Failure, Value, sqlstate};

impl Run<'_> {
    pub fn start_branches(&mut self, id: ThreadId, node: NodeId) {
        self.open_frame(id, node);
        self.thread_mut(id).at = At::Branches;
        for branch in self.graph.children(node) {
            self.add_branch(id, branch);
        }
    }

    pub fn add_branch(&mut self, id: ThreadId, root: NodeId) -> ThreadId {
        let path = self.thread(id).current_path();
        let kid = self.spawn(Thread { root, parent: Some(id), path, ..Thread::default() });
        self.thread_mut(id).kids.push(kid);
        kid
    }

    pub fn review_branches(&mut self, id: ThreadId) {
        let Some(node) = self.thread(id).frames.last().map(|frame| frame.node) else {
            return self.heap.set_damaged();
        };
        match self.kind(node) {
            Kind::Race { left, .. } => self.review_race(id, *left),
            Kind::ForEach(each) => self.review_items(id, node, each),
            _ => self.review_join(id, node),
        }
    }

    pub fn kids(&self, id: ThreadId) -> impl Iterator<Item = (ThreadId, &Thread)> {
        self.thread(id).kids.iter().map(|kid| (*kid, self.thread(*kid)))
    }

    fn review_join(&mut self, id: ThreadId, node: NodeId) {
        if self.kids(id).any(|(_, kid)| kid.fault().is_some()) {
            self.close_branches(id, false);
        }
        if !self.kids(id).all(|(_, kid)| kid.is_settled()) || self.end_early(id) {
            return;
        }
        let results: Option<Vec<_>> =
            self.kids(id).map(|(_, kid)| Some(kid.exit()?.datum().clone())).collect();
        let Some(results) = results else { return self.halt(id) };
        if !self.may_start() {
            return;
        }
        let bytes = results.iter().map(Datum::size).sum();
        if let Err(failure) = self.check_size("The result of the JOIN", bytes) {
            return self.raise(id, failure.at(node), None);
        }
        let result = if results.iter().any(|result| result.key().is_some()) {
            Datum::Stored(self.heap.add(Blob::Array((0..).zip(results).collect(), None)), bytes)
        } else {
            let array = results.iter().map(|result| self.heap.value(result).to_json()).collect();
            self.heap.hold(Value::Json(array))
        };
        let exit = self.completed(node, result);
        self.merge_and_complete(id, exit);
    }

    /// With every branch settled, lets the first that failed or broke decide. Says whether there was one.
    pub fn end_early(&mut self, id: ThreadId) -> bool {
        let decides = |kid: &Thread| kid.fault().is_some() || matches!(kid.exit(), Some(Exit::Break(_)));
        let Some((index, (_, kid))) = self.kids(id).enumerate().find(|(_, (_, kid))| decides(kid)) else {
            return false;
        };
        if let Some(fault) = kid.fault() {
            let branch = match (kid.role, kid.path.last()) {
                (Role::Item, Some(number)) => format!("FOR_EACH item {number}"),
                _ => format!("JOIN branch {}", index + 1),
            };
            self.raise_from_branch(id, fault, &branch);
            return true;
        }
        let exit = kid.exit().cloned();
        let unfinished = self.kids(id).find(|(_, kid)| kid.exit().is_none()).map(|(kid, _)| kid);
        let had_failure = self.thread(id).frames.last().is_some_and(|frame| frame.closing);
        match (unfinished, exit) {
            // Something further out stopped a branch, and a break mustn't hide that.
            (Some(_), _) if !had_failure => return false,
            (Some(kid), _) => self.drop_branch(id, kid, "another branch left the loop"),
            (None, Some(exit)) => self.merge_and_complete(id, exit),
            (None, None) => return false,
        }
        true
    }

    fn review_race(&mut self, id: ThreadId, left: NodeId) {
        let decided = match self.top_data(id) {
            Some(Data::Race(winner)) => Some(*winner),
            _ => None,
        };
        let has_finished = |kid: &Thread| kid.exit().is_some() || kid.fault().is_some();
        let winner = decided.or_else(|| self.kids(id).find(|(_, kid)| has_finished(kid)).map(|(kid, _)| kid));
        if let (Some(winner), Some(data)) = (winner, self.top_data(id)) {
            *data = Data::Race(winner);
            self.close_branches(id, true);
        }
        if !self.kids(id).all(|(_, kid)| kid.is_settled()) {
            return;
        }
        let loser = self.thread(id).kids.iter().copied().find(|kid| Some(*kid) != winner);
        let Some(winner) = winner.and_then(|winner| self.state.threads.get(&winner)) else {
            return self.halt(id);
        };
        match (winner.fault(), loser, winner.exit()) {
            (Some(fault), ..) => {
                let branch = if winner.root == left { "RACE left branch" } else { "RACE right branch" };
                self.raise_from_branch(id, fault, branch);
            }
            (None, Some(loser), _) => self.drop_branch(id, loser, "another branch won the race"),
            (None, None, Some(exit)) => self.merge_and_complete(id, exit.clone()),
            (None, None, None) => self.halt(id),
        }
    }

    /// Stops the top frame's branches: at once, or after the SQL and HTTP steps that they are at.
    pub fn close_branches(&mut self, id: ThreadId, at_once: bool) {
        if let Some(frame) = self.thread_mut(id).frames.last_mut()
            && !std::mem::replace(&mut frame.closing, true)
        {
            for kid in self.thread(id).kids.clone() {
                self.interrupt(kid, at_once);
            }
        }
    }

    fn raise_from_branch(&mut self, id: ThreadId, fault: Fault, branch: &str) {
        let failure = self.heap.failure(fault.failure);
        let message = format!("{branch} failed: {}", failure.message);
        self.raise(id, Failure { message, ..failure }, fault.origin);
    }

    /// Discards a settled branch whose work is not wanted, and undoes it. The parent is reviewed after.
    fn drop_branch(&mut self, id: ThreadId, kid: ThreadId, reason: &str) {
        let Thread { root, path, frames, stop, .. } = self.thread(kid);
        let scope = Scope::Part { node: *root, path: path.clone(), mark: kid };
        let is_loop = matches!(self.kind(*root), Kind::Loop { .. });
        if is_loop && !frames.is_empty() && *stop == Some(Stop::Halted) {
            let failure =
                Failure::new(sqlstate::QUERY_CANCELED, format!("Loop cancelled: {reason}")).at(*root);
            self.record_failure(self.frame_place(kid, 0), &failure, Report::default());
        }
        self.unwind(kid, 0);
        self.state.threads.remove(&kid);
        self.thread_mut(id).kids.retain(|other| *other != kid);
        self.start_undoing(id, scope, Why::new("discarded", reason), None);
    }

    fn merge_and_complete(&mut self, id: ThreadId, exit: Exit) {
        for kid in std::mem::take(&mut self.thread_mut(id).kids) {
            if let Some(kid) = self.state.threads.remove(&kid).filter(|kid| kid.role == Role::Branch) {
                self.thread_mut(id).names.extend(kid.names);
            }
        }
        self.complete_frame(id, exit);
    }
}
