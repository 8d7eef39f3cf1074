//! The image that each reference last resolved to.

use std::{collections::HashMap, sync::Arc, time::Instant};

use parking_lot::Mutex;
use tandem_manifest::Digest;

use super::files::Files;
use crate::render::remote::{CosignKeys, oci::Session};

/// Each image holds a file descriptor.
const MAX_IMAGES: usize = 256;
/// The disk space for all images.
const MAX_BYTES: u64 = 512 << 20;
/// The names of all images' files, which are in memory.
const MAX_ENTRIES: usize = 200_000;

/// The result of a successful pull.
#[derive(Clone)]
pub(super) struct Pulled {
    pub files: Arc<Files>,
    /// The keys of which one has signed the digest, if any were required.
    pub verified_with: Option<CosignKeys>,
    pub resolved_at: Instant,
    pub session: Session,
}

impl Pulled {
    /// Whether a caller that requires `keys` may use the image without checking its signature.
    pub fn is_verified_for(&self, keys: Option<&CosignKeys>) -> bool {
        keys.is_none() || keys == self.verified_with.as_ref()
    }
}

/// By scope, credentials and reference. The least recently used are evicted first.
#[derive(Default)]
pub(in crate::render::remote) struct PulledImages(Mutex<HashMap<Digest, Slot>>);

struct Slot {
    pulled: Pulled,
    used: Instant,
}

impl PulledImages {
    pub(super) fn get(&self, key: Digest) -> Option<Pulled> {
        let mut slots = self.0.lock();
        let slot = slots.get_mut(&key)?;
        slot.used = Instant::now();
        Some(slot.pulled.clone())
    }

    pub(super) fn put(&self, key: Digest, pulled: Pulled) {
        let mut slots = self.0.lock();
        let used = Instant::now();
        slots.insert(key, Slot { pulled, used });
        while is_over_limits(&slots)
            && let Some((&oldest, _)) = slots.iter().min_by_key(|(_, slot)| slot.used)
        {
            slots.remove(&oldest);
        }
    }

    /// Makes the next pull log in again.
    pub(super) fn end_session(&self, key: Digest) {
        if let Some(slot) = self.0.lock().get_mut(&key) {
            slot.pulled.session = Session::Anonymous;
        }
    }
}

fn is_over_limits(slots: &HashMap<Digest, Slot>) -> bool {
    let images = || slots.values().map(|slot| &slot.pulled.files);
    slots.len() > MAX_IMAGES
        || images().map(|files| files.bytes).sum::<u64>() > MAX_BYTES
        || images().map(|files| files.entries).sum::<usize>() > MAX_ENTRIES
}
