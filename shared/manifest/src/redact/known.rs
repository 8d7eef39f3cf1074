//! The credentials that this process has read, and from which outputs each is hidden.
//!
//! Whoever can put text into an output learns from its redaction whether that text is a secret, and
//! whoever chooses a secret can blot that text out. So:
//!
//! | A value of | Is hidden from |
//! |---|---|
//! | the platform's Secrets | the log; and every other output, if it is too random to guess |
//! | a project's own Secrets | the messages of that project's Applications, if it is too random to guess |
//! | a Secret that a chart looked up | that Application's objects, and the API server's refusals of them |
//!
//! Apart from these, a server's answer is searched for the credential that was sent to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{Redactor, Values, shape::names_a_credential, values};
use crate::{Object, ObjectId, Owner};

/// Any key of this Secret may be a password, or a URL that serves as one.
const NOTIFICATIONS: &str = "argocd-notifications-secret";
const MOST_IN_A_SECRET: usize = 256;
const LONGEST_CREDENTIAL: usize = 16 << 10;
const SHORTEST_IN_LOG: usize = 8;
/// More than one chart may look up.
const COPIED_BYTES_OF_ONE: usize = 4 << 20;
const COPIED_BYTES_OF_ALL: usize = 32 << 20;
/// What a map takes for an entry, besides its text.
const ENTRY_BYTES: usize = 64;

static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);

fn known() -> MutexGuard<'static, Known> {
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For whatever a tenant may see.
pub fn for_viewers() -> Redactor {
    known().for_project("")
}

/// For the status of one project's Application.
pub fn for_project(project: &str) -> Redactor {
    known().for_project(project)
}

/// For the engine's log, which only the platform reads.
pub fn for_log() -> Redactor {
    known().for_log()
}

/// Notes a change to an object that the engine reads as its input. Anything but a Secret is passed
/// over.
pub fn follow(before: Option<&Object>, after: Option<&Object>) {
    if before
        .or(after)
        .is_some_and(|object| object.kind() == "Secret")
    {
        known().follow(before, after);
    }
}

/// Notes that an Application is being rendered. What one of that name looked up in another project
/// is forgotten.
pub fn rendering(owner: &Owner, project: &str) {
    let mut known = known();
    if known
        .copied
        .get(owner)
        .is_some_and(|copied| copied.project != project)
    {
        known.copied.remove(owner);
        known.last_copied = None;
    }
}

/// Notes a Secret that an Application's chart has looked up, and so may copy into any object.
pub fn looked_up(owner: &Owner, project: &str, secret: &Object) {
    let values = entries(secret).map(|(_, value)| value).collect();
    known().looked_up(owner, project, values);
}

/// The values of the Secrets that an Application's charts have looked up, if there are any.
pub fn copied_by(owner: &Owner) -> Option<Arc<Values>> {
    known().copied_by(owner)
}

/// Whether a value is long and varied enough that nobody finds it by trying.
pub(super) fn is_unguessable(value: &str) -> bool {
    let kinds = [
        u8::is_ascii_lowercase,
        u8::is_ascii_uppercase,
        u8::is_ascii_digit,
    ];
    value.len() >= 20
        && kinds
            .iter()
            .filter(|is_of_kind| value.as_bytes().iter().any(is_of_kind))
            .count()
            >= 2
        && BTreeSet::from_iter(value.bytes()).len() >= 10
}

#[derive(Default)]
pub(super) struct Known {
    /// By project. The platform's are under the empty name.
    credentials: BTreeMap<String, Credentials>,
    copied: BTreeMap<Owner, Copied>,
    /// Spellings take ten times the room of their values, so they are kept for one Application
    /// only.
    last_copied: Option<(Owner, Arc<Values>)>,
    /// Counts the lookups, to tell which is the oldest.
    clock: u64,
}

#[derive(Default)]
struct Credentials {
    /// Each Secret's present values, and those that it had before its last change.
    by_secret: BTreeMap<ObjectId, Vec<String>>,
    unguessable: Option<Arc<Values>>,
    for_log: Option<Arc<Values>>,
}

#[derive(Default)]
struct Copied {
    project: String,
    /// Each with the time at which it was last found. A live object may still hold one that has
    /// been replaced.
    values: BTreeMap<String, u64>,
    bytes: usize,
    used_at: u64,
}

impl Known {
    pub fn follow(&mut self, before: Option<&Object>, after: Option<&Object>) {
        let project = |secret| {
            entries(secret)
                .find(|(key, _)| *key == "project")
                .unwrap_or_default()
                .1
        };
        let mut values = Vec::new();
        if let Some(before) = before {
            let name = project(before).trim().to_owned();
            let mut by_secret = self.credentials.remove(&name).unwrap_or_default().by_secret;
            by_secret.remove(&before.id());
            if !by_secret.is_empty() {
                self.credentials.insert(
                    name,
                    Credentials {
                        by_secret,
                        ..Credentials::default()
                    },
                );
            }
            if after.is_some_and(|after| project(after) == project(before)) {
                values = credentials(before);
            }
        }
        let Some(after) = after else { return };
        values.extend(credentials(after));
        if !values.is_empty() {
            let group = self
                .credentials
                .entry(project(after).trim().into())
                .or_default();
            group.by_secret.insert(after.id(), values);
            (group.unguessable, group.for_log) = (None, None);
        }
    }

    pub fn for_project(&mut self, project: &str) -> Redactor {
        let mut redactor = Redactor::default();
        for name in BTreeSet::from(["", project]) {
            let Some(Credentials {
                by_secret,
                unguessable,
                ..
            }) = self.credentials.get_mut(name)
            else {
                continue;
            };
            let build = || {
                Arc::new(
                    by_secret
                        .values()
                        .flatten()
                        .filter(|value| is_unguessable(value))
                        .collect(),
                )
            };
            redactor = redactor.with(unguessable.get_or_insert_with(build).clone());
        }
        redactor
    }

    pub fn for_log(&mut self) -> Redactor {
        let Some(Credentials {
            by_secret, for_log, ..
        }) = self.credentials.get_mut("")
        else {
            return Redactor::default();
        };
        let build = || {
            Arc::new(
                by_secret
                    .values()
                    .flatten()
                    .filter(|value| value.len() >= SHORTEST_IN_LOG)
                    .collect(),
            )
        };
        Redactor::default().with(for_log.get_or_insert_with(build).clone())
    }

    pub fn looked_up(&mut self, owner: &Owner, project: &str, values: Vec<String>) {
        self.clock += 1;
        let copied = self.copied.entry(owner.clone()).or_default();
        (copied.project, copied.used_at) = (project.into(), self.clock);
        for value in values {
            let bytes = value.len() + ENTRY_BYTES;
            if copied.values.insert(value, self.clock).is_none() {
                copied.bytes += bytes;
                self.last_copied = None;
            }
        }
        while copied.bytes > COPIED_BYTES_OF_ONE {
            let oldest = copied.values.values().copied().min();
            copied
                .values
                .retain(|_, found_at| Some(*found_at) != oldest);
            copied.bytes = copied
                .values
                .keys()
                .map(|value| value.len() + ENTRY_BYTES)
                .sum();
        }
        while self.copied_bytes() > COPIED_BYTES_OF_ALL {
            let oldest = self.copied.values().map(|copied| copied.used_at).min();
            self.copied
                .retain(|_, copied| Some(copied.used_at) != oldest);
        }
    }

    pub fn copied_bytes(&self) -> usize {
        self.copied
            .values()
            .map(|copied| copied.bytes + ENTRY_BYTES)
            .sum()
    }

    pub fn copied_by(&mut self, owner: &Owner) -> Option<Arc<Values>> {
        let copied = self.copied.get(owner)?;
        if self
            .last_copied
            .as_ref()
            .is_none_or(|(last, _)| last != owner)
        {
            // A chart indents a file that it copies, so each longer line counts by itself.
            let lines = copied
                .values
                .keys()
                .flat_map(|value| value.lines())
                .filter(|line| line.trim().len() >= 16);
            let values = copied
                .values
                .keys()
                .map(String::as_str)
                .chain(lines)
                .collect();
            self.last_copied = Some((owner.clone(), Arc::new(values)));
        }
        self.last_copied.as_ref().map(|(_, values)| values.clone())
    }
}

/// A Secret's keys and values. A value that is not text is given in base64, which is how a chart
/// would copy it.
fn entries(secret: &Object) -> impl Iterator<Item = (&str, String)> {
    secret.0["data"]
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| {
            let encoded = value.as_str()?;
            let text = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?);
            Some((key.as_str(), text.unwrap_or_else(|_| encoded.into())))
        })
}

/// The values of a Secret that open something. Its names, addresses and switches are shown in
/// messages on purpose.
fn credentials(secret: &Object) -> Vec<String> {
    let mut found = Vec::new();
    for (key, text) in entries(secret) {
        match serde_json::from_str(&text) {
            Ok(settings @ Value::Object(_)) => named_credentials(key, &settings, &mut found),
            _ if key == "ssh" || secret.name() == NOTIFICATIONS => found.push(text),
            _ => named_credentials(key, &text.into(), &mut found),
        }
    }
    found.retain(|value| !value.is_empty() && value.len() <= LONGEST_CREDENTIAL);
    found.truncate(MOST_IN_A_SECRET);
    found
}

fn named_credentials(key: &str, value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) if names_a_credential(key) => found.push(text.trim().into()),
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, value)| named_credentials(key, value, found)),
        other => values::credentials(key, other, found),
    }
}
