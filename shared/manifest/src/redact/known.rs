//! The credentials that this process has read, and from which outputs each is hidden.
//!
//! Anyone who can put text into an output learns from its redaction whether that text is a secret.
//! And anyone who chooses a secret can make that text disappear from other people's output. So each
//! value is only hidden from some outputs:
//!
//! - A value in the platform's Secrets is hidden from the log. If it is too random to guess, it is
//!   also hidden from every other output.
//! - A value in a project's own Secrets is hidden from the messages of that project's Applications,
//!   if it is too random to guess.
//! - A value in a Secret that a chart looked up is hidden from that Application's objects, and from
//!   the API server's errors about them.
//!
//! In addition, a server's response is searched for the credential that was sent to it.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{Redactor, Values, pattern::names_a_credential, values};
use crate::{Object, ObjectId, Owner};

/// Any key of this Secret may be a password, or a URL that serves as one.
const NOTIFICATIONS: &str = "argocd-notifications-secret";
const MAX_CREDENTIALS_PER_SECRET: usize = 256;
const MAX_CREDENTIAL_BYTES: usize = 16 << 10;
const MIN_BYTES_IN_LOG: usize = 8;
/// This is more than a single chart is allowed to look up.
const MAX_COPIED_BYTES_PER_OWNER: usize = 4 << 20;
const MAX_COPIED_BYTES: usize = 32 << 20;
/// The memory that a map entry uses in addition to its text.
const ENTRY_BYTES: usize = 64;

/// The project name under which the platform's own credentials are stored.
const PLATFORM: &str = "";

static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);

fn known() -> MutexGuard<'static, Known> {
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The redactor for anything that a tenant may see.
pub fn for_viewers() -> Redactor {
    known().for_project(PLATFORM)
}

/// The redactor for the status of one project's Applications.
pub fn for_project(project: &str) -> Redactor {
    known().for_project(project)
}

/// The redactor for the engine's log, which only the platform team reads.
pub fn for_log() -> Redactor {
    known().for_log()
}

/// Records a change to an object that the engine reads as its input. Anything but a Secret is
/// ignored.
pub fn record_change(before: Option<&Object>, after: Option<&Object>) {
    if before
        .or(after)
        .is_some_and(|object| object.kind() == "Secret")
    {
        known().record_change(before, after);
    }
}

/// Records that an Application is being rendered. If an Application of the same name looked up
/// values while in another project, they are forgotten.
pub fn record_render(owner: &Owner, project: &str) {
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

/// Records a Secret that an Application's chart has looked up, and so may copy into any object.
pub fn record_lookup(owner: &Owner, project: &str, secret: &Object) {
    let values = entries(secret).map(|(_, value)| value).collect();
    known().record_lookup(owner, project, values);
}

/// The values of the Secrets that an Application's charts have looked up, if there are any.
pub fn copied_by(owner: &Owner) -> Option<Arc<Values>> {
    known().copied_by(owner)
}

/// Whether a value is long and varied enough that nobody can guess it.
pub(super) fn is_unguessable(value: &str) -> bool {
    let classes = [
        u8::is_ascii_lowercase,
        u8::is_ascii_uppercase,
        u8::is_ascii_digit,
    ];
    let classes_used = classes
        .iter()
        .filter(|is_in_class| value.as_bytes().iter().any(is_in_class))
        .count();
    value.len() >= 20 && classes_used >= 2 && BTreeSet::from_iter(value.bytes()).len() >= 10
}

#[derive(Default)]
pub(super) struct Known {
    /// By project name, or under [`PLATFORM`].
    credentials: BTreeMap<String, Credentials>,
    copied: BTreeMap<Owner, Copied>,
    /// The last result of `copied_by`. A value's encodings use ten times its memory, so they are
    /// only cached for one Application.
    last_copied: Option<(Owner, Arc<Values>)>,
    /// Counts the lookups, to tell which is the oldest.
    clock: u64,
}

#[derive(Default)]
struct Credentials {
    /// Each Secret's present values, and those that it had before its last change.
    by_secret: BTreeMap<ObjectId, Vec<String>>,
    /// Built from `by_secret` on first use, as is `for_log`.
    unguessable: OnceCell<Arc<Values>>,
    for_log: OnceCell<Arc<Values>>,
}

impl Credentials {
    fn new(by_secret: BTreeMap<ObjectId, Vec<String>>) -> Self {
        Self {
            by_secret,
            ..Self::default()
        }
    }

    fn unguessable(&self) -> Arc<Values> {
        self.unguessable
            .get_or_init(|| self.matching(is_unguessable))
            .clone()
    }

    fn for_log(&self) -> Arc<Values> {
        self.for_log
            .get_or_init(|| self.matching(|value| value.len() >= MIN_BYTES_IN_LOG))
            .clone()
    }

    fn matching(&self, is_included: impl Fn(&str) -> bool) -> Arc<Values> {
        let values = self.by_secret.values().flatten();
        Arc::new(values.filter(|value| is_included(value)).collect())
    }
}

/// The Secret values that one Application's charts have looked up.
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
    pub fn record_change(&mut self, before: Option<&Object>, after: Option<&Object>) {
        let mut values = Vec::new();
        if let Some(before) = before {
            self.remove(before);
            if after.is_some_and(|after| project_of(after) == project_of(before)) {
                values = credentials(before);
            }
        }
        let Some(after) = after else { return };
        values.extend(credentials(after));
        if !values.is_empty() {
            self.insert(after, values);
        }
    }

    fn remove(&mut self, secret: &Object) {
        let project = project_of(secret).trim().to_owned();
        let mut by_secret = self
            .credentials
            .remove(&project)
            .unwrap_or_default()
            .by_secret;
        by_secret.remove(&secret.id());
        if !by_secret.is_empty() {
            self.credentials
                .insert(project, Credentials::new(by_secret));
        }
    }

    fn insert(&mut self, secret: &Object, values: Vec<String>) {
        let project = project_of(secret).trim().to_owned();
        let mut by_secret = self
            .credentials
            .remove(&project)
            .unwrap_or_default()
            .by_secret;
        by_secret.insert(secret.id(), values);
        self.credentials
            .insert(project, Credentials::new(by_secret));
    }

    pub fn for_project(&self, project: &str) -> Redactor {
        let mut redactor = Redactor::default();
        for name in BTreeSet::from([PLATFORM, project]) {
            if let Some(credentials) = self.credentials.get(name) {
                redactor = redactor.with(credentials.unguessable());
            }
        }
        redactor
    }

    pub fn for_log(&self) -> Redactor {
        match self.credentials.get(PLATFORM) {
            Some(credentials) => Redactor::default().with(credentials.for_log()),
            None => Redactor::default(),
        }
    }

    pub fn record_lookup(&mut self, owner: &Owner, project: &str, values: Vec<String>) {
        self.clock += 1;
        let copied = self.copied.entry(owner.clone()).or_default();
        copied.project = project.into();
        copied.used_at = self.clock;
        for value in values {
            let bytes = value.len() + ENTRY_BYTES;
            if copied.values.insert(value, self.clock).is_none() {
                copied.bytes += bytes;
                self.last_copied = None;
            }
        }
        while copied.bytes > MAX_COPIED_BYTES_PER_OWNER {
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
        while self.copied_bytes() > MAX_COPIED_BYTES {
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

/// The value of a Secret's key `project`, which is empty for the platform's own Secrets.
fn project_of(secret: &Object) -> String {
    entries(secret)
        .find(|(key, _)| *key == "project")
        .map(|(_, project)| project)
        .unwrap_or_default()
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

/// The values of a Secret that grant access to something. Its names, URLs and flags are
/// deliberately shown in messages.
fn credentials(secret: &Object) -> Vec<String> {
    let mut found = Vec::new();
    for (key, text) in entries(secret) {
        match serde_json::from_str(&text) {
            Ok(settings @ Value::Object(_)) => named_credentials(key, &settings, &mut found),
            _ if key == "ssh" || secret.name() == NOTIFICATIONS => found.push(text),
            _ => named_credentials(key, &text.into(), &mut found),
        }
    }
    found.retain(|value| !value.is_empty() && value.len() <= MAX_CREDENTIAL_BYTES);
    found.truncate(MAX_CREDENTIALS_PER_SECRET);
    found
}

fn named_credentials(key: &str, value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) if names_a_credential(key) => found.push(text.trim().into()),
        Value::Object(fields) => {
            for (key, value) in fields {
                named_credentials(key, value, found);
            }
        }
        other => values::credentials(key, other, found),
    }
}
