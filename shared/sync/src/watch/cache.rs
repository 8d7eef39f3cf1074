//! An informer's cache: a summary of each object, never the object.
//!
//! Lists, watch events and the responses to the applier's own requests all update it, in any order.
//! Resource versions decide which is the newest. Each change wakes the object's owner.

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, Weak},
};

use tandem_manifest::{Object, ObjectId, Owner};

use super::{ChangeQueue, ObjectSummary};
use crate::completion::RunState;

#[derive(Default)]
pub(super) struct Cache {
    slots: HashMap<ObjectId, Slot>,
    /// The resource version up to which the watch has reported everything.
    position: u64,
    /// Counts the lists.
    list_number: u64,
    listeners: HashMap<Owner, Weak<ChangeQueue>>,
}

struct Slot {
    summary: ObjectSummary,
    version: u64,
    /// The latest list that had begun when the slot was filled.
    list_number: u64,
    source: Source,
    /// Kept from a change until an applier has examined it, which saves the repair a read.
    unexamined: Option<Box<Object>>,
}

/// Where a state of an object came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    List,
    /// A watch event, or the response to a request.
    Change,
}

/// On a server that is backed by etcd, resource versions are increasing numbers. On any other they
/// are all read as 0, and only the watch is trusted.
pub(super) fn parse_version(text: &str) -> u64 {
    text.parse().unwrap_or(0)
}

impl Cache {
    pub fn listen(&mut self, owner: &Owner, queue: &Arc<ChangeQueue>) {
        let known = self.listeners.get(owner);
        if known.is_some_and(|known| known.as_ptr() == Arc::as_ptr(queue)) {
            return;
        }
        self.listeners.retain(|_, queue| queue.strong_count() > 0);
        self.listeners.insert(owner.clone(), Arc::downgrade(queue));
        let marked = self
            .slots
            .iter()
            .filter(|(_, slot)| slot.summary.owner.as_ref() == Some(owner));
        queue
            .newly_marked
            .lock()
            .extend(marked.map(|(id, _)| id.clone()));
    }

    pub fn summary(&self, id: &ObjectId) -> Option<&ObjectSummary> {
        self.slots.get(id).map(|slot| &slot.summary)
    }

    pub fn take_unexamined(&mut self, id: &ObjectId) -> Option<Object> {
        let object = self.slots.get_mut(id)?.unexamined.take()?;
        Some(*object)
    }

    pub fn begin_list(&mut self) {
        self.list_number += 1;
        self.position = 0;
    }

    /// Drops what the list lacked, except what was written after the list's snapshot.
    pub fn end_list(&mut self, position: u64) {
        self.position = position;
        for (id, slot) in mem::take(&mut self.slots) {
            let exists = slot.source == Source::List || slot.version > position;
            if slot.list_number == self.list_number && exists {
                self.slots.insert(id, slot);
            } else {
                self.notify_deleted(&id, slot.summary);
            }
        }
    }

    /// Records an item of a list, or a watch event.
    pub fn observe(&mut self, object: Object, summary: ObjectSummary, source: Source) {
        let id = object.id();
        let version = parse_version(object.resource_version());
        let is_event = source == Source::Change;
        if is_event {
            self.position = version;
        }
        let old = self.slots.get(&id);
        // For one version, the response to a request is trusted over the watch.
        let is_known = |old: &Slot| {
            old.version > version || (old.version == version && version != 0 && is_event)
        };
        if old.is_some_and(|old| old.list_number == self.list_number && is_known(old)) {
            return;
        }
        let needs_examining = old.is_some_and(|old| {
            old.summary.fingerprint != summary.fingerprint || old.unexamined.is_some()
        });
        let unexamined = if needs_examining && is_event && summary.owner.is_some() {
            Some(Box::new(object))
        } else {
            None
        };
        let slot = Slot {
            summary,
            version,
            list_number: self.list_number,
            source,
            unexamined,
        };
        self.put(id, slot);
    }

    /// Records a watch's deletion event. `last_run` is the object's summary, if it has a time to
    /// live.
    pub fn observe_deletion(&mut self, object: &Object, last_run: Option<ObjectSummary>) {
        let id = object.id();
        let version = parse_version(object.resource_version());
        self.position = version;
        if let Some(last) = last_run {
            let mut last = last.with_history(self.summary(&id));
            if last.run == Some(RunState::Started) {
                last.run = Some(RunState::Interrupted);
            }
            self.notify_last_run(&id, last);
        }
        if self
            .slots
            .get(&id)
            .is_some_and(|slot| slot.version <= version)
        {
            self.remove(&id);
        }
    }

    /// Records the response to a read or write. An object without the engine's label is never
    /// added, since the watch would not report its deletion.
    pub fn record_response(
        &mut self,
        object: &Object,
        summary: ObjectSummary,
        has_engine_label: bool,
    ) {
        let id = object.id();
        let version = parse_version(object.resource_version());
        let old = self.slots.get_mut(&id);
        let newest_known = self.position.max(old.as_ref().map_or(0, |old| old.version));
        match old {
            // A watch can show one version differently: it gives an ExternalName Service a field
            // that no response has.
            Some(old)
                if version != 0
                    && old.version == version
                    && old.summary.fingerprint != summary.fingerprint =>
            {
                let slot = Slot {
                    summary,
                    version,
                    list_number: old.list_number,
                    source: old.source,
                    unexamined: None,
                };
                self.put(id, slot);
            }
            Some(old)
                if version <= newest_known && old.summary.fingerprint == summary.fingerprint =>
            {
                old.unexamined = None
            }
            _ if version > newest_known && has_engine_label => {
                let slot = Slot {
                    summary,
                    version,
                    list_number: self.list_number,
                    source: Source::Change,
                    unexamined: None,
                };
                self.put(id, slot);
            }
            _ => {}
        }
    }

    pub fn remove(&mut self, id: &ObjectId) {
        if let Some(old) = self.slots.remove(id) {
            self.notify_deleted(id, old.summary);
        }
    }

    /// Wakes every listener, and names no object.
    pub fn wake_all(&self) {
        for queue in self.listeners.values().filter_map(Weak::upgrade) {
            queue.wake([]);
        }
    }

    fn put(&mut self, id: ObjectId, mut slot: Slot) {
        let old = self.summary(&id);
        slot.summary = slot.summary.with_history(old);
        let new = &slot.summary;
        let is_newly_marked = old.is_none_or(|old| old.uid != new.uid || old.owner != new.owner);
        if is_newly_marked && let Some(queue) = self.listener_for(new) {
            queue.newly_marked.lock().insert(id.clone());
        }
        if old != Some(new) {
            // The owner may have changed, and then both must know.
            if let Some(old) = old {
                self.notify(&id, old);
            }
            self.notify(&id, new);
        }
        self.slots.insert(id, slot);
    }

    fn listener_for(&self, summary: &ObjectSummary) -> Option<Arc<ChangeQueue>> {
        self.listeners.get(summary.owner.as_ref()?)?.upgrade()
    }

    /// Wakes the object's owner. An object without ownership markers could be anybody's.
    fn notify(&self, id: &ObjectId, summary: &ObjectSummary) {
        if summary.owner.is_none() {
            for queue in self.listeners.values().filter_map(Weak::upgrade) {
                queue.wake([id.clone()]);
            }
        } else if let Some(queue) = self.listener_for(summary) {
            queue.wake([id.clone()]);
        }
    }

    fn notify_deleted(&self, id: &ObjectId, last: ObjectSummary) {
        self.notify(id, &last);
        self.notify_last_run(id, last);
    }

    /// Hands the owner the last state of a deleted object, if that shows how its run ended.
    fn notify_last_run(&self, id: &ObjectId, last: ObjectSummary) {
        let Some(queue) = self.listener_for(&last) else {
            return;
        };
        if let Some(run) = last.run
            && run != RunState::Started
        {
            queue
                .deleted_runs
                .lock()
                .insert(id.clone(), (last.uid, run));
            queue.wake([id.clone()]);
        }
    }
}
