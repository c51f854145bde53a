//! The tasks whose send found no room on its link.

use std::collections::VecDeque;

use plenum_components::link::Peer;
use rustc_hash::FxHashSet;

use super::route::{LinkId, Route, Task};

#[derive(Default)]
pub(super) struct Blocked {
    /// For each link and peer that has any, its tasks, oldest first.
    queues: Vec<(LinkId, Peer, VecDeque<Task>)>,
    /// Empty queues, kept so that blocking allocates nothing.
    spare: Vec<VecDeque<Task>>,
    /// Tasks that have ended, but may still be in a queue. A failed team ends thousands at once, and
    /// they are all taken out in one pass.
    forgotten: FxHashSet<Task>,
}

impl Blocked {
    #[cold]
    pub(super) fn push(&mut self, Route { link, peer, task }: Route) {
        self.purge();
        let known = self.queues.iter().position(|queue| (queue.0, queue.1) == (link, peer));
        let index = known.unwrap_or_else(|| {
            self.queues.push((link, peer, self.spare.pop().unwrap_or_default()));
            self.queues.len() - 1
        });
        let tasks = &mut self.queues[index].2;
        if tasks.back() != Some(&task) {
            tasks.push_back(task);
        }
    }

    /// The oldest task of a link and peer that `has_room` now.
    pub(super) fn pop(&mut self, mut has_room: impl FnMut(LinkId, Peer) -> bool) -> Option<Task> {
        if self.queues.is_empty() {
            return None;
        }
        self.purge();
        let index = self.queues.iter().position(|&(link, peer, _)| has_room(link, peer))?;
        let task = self.queues[index].2.pop_front();
        if self.queues[index].2.is_empty() {
            self.spare.push(self.queues.swap_remove(index).2);
        }
        task
    }

    pub(super) fn forget(&mut self, task: Task) {
        if !self.queues.is_empty() {
            self.forgotten.insert(task);
        }
    }

    pub(super) fn routes(&self) -> impl Iterator<Item = Route> {
        let all = self.queues.iter().flat_map(|&(link, peer, ref tasks)| {
            tasks.iter().map(move |&task| Route { link, peer, task })
        });
        all.filter(|route| !self.forgotten.contains(&route.task))
    }

    fn purge(&mut self) {
        if !self.forgotten.is_empty() {
            let forgotten = std::mem::take(&mut self.forgotten);
            self.queues.retain_mut(|(.., tasks)| {
                tasks.retain(|task| !forgotten.contains(task));
                !tasks.is_empty()
            });
        }
    }
}
