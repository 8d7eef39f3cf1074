//! One generated place of an object, and the value that it gets.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tandem_manifest::{Digest, Object};

use super::{
    existing::ExistingValues,
    lists::ListChanges,
    locate,
    matching::{Ambiguous, Found},
    place::Place,
    text::{Filled, Pair, TextPattern, is_list, is_salted_hash, may_be_coincidence},
};
use crate::target::Layout;

/// When a generated place gets a new value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Renewal {
    /// Never: it is a Secret's value, or a salted hash of one.
    Never,
    /// Only the chart decides: it has looked the value up.
    LookedUp,
    /// When Git changes the password that it is a salted hash of.
    WithPassword,
    /// When the data of a Secret with generated values changes.
    WithSecrets,
    /// When the charts' files or values change.
    WithInputs,
}

pub(super) struct Field {
    pub place: Place,
    pub pattern: Option<TextPattern>,
    pub renewal: Renewal,
    /// Salted hashes of passwords from Git, in a text whose other generated values never change.
    pub git_hashes: Vec<Pair>,
    /// Where the values are in the texts that its object has had.
    pub layouts: Vec<Layout>,
}

/// What a place in a Secret is to hold.
pub(super) struct SecretValue {
    /// `None` leaves the first render's.
    pub value: Option<Value>,
    pub layout: Option<Layout>,
}

impl Field {
    pub fn new(place: Place, renewal: Renewal, known: &[Pair]) -> Self {
        let pattern = place
            .texts
            .as_ref()
            .map(|texts| TextPattern::of(&texts.first, &texts.second, known));
        Self {
            place,
            pattern,
            renewal,
            git_hashes: Vec::new(),
            layouts: Vec::new(),
        }
    }

    fn text_in(&self, object: &Object) -> Option<String> {
        self.place.read(self.place.value_in(object)?)
    }

    /// The salted hashes that have the same input in a further comparison render.
    pub fn hashes_with_same_input(&self, third: &Object) -> Vec<Pair> {
        let (Some(texts), Some(third)) = (&self.place.texts, self.text_in(third)) else {
            return Vec::new();
        };
        let pattern = TextPattern::of(&texts.first, &third, &[]);
        let is_the_same = |pair: &&Pair| {
            is_salted_hash(&pair.first) && pattern.pairs().any(|other| other == *pair)
        };
        self.pairs().filter(is_the_same).cloned().collect()
    }

    /// A value for each of `git_hashes`: that of `current`, which was made for the same passwords,
    /// or else the new one.
    pub fn choose_hashes(&self, current: Option<&Object>) -> BTreeMap<Pair, String> {
        let mut hashes: BTreeMap<_, _> = self
            .git_hashes
            .iter()
            .map(|pair| (pair.clone(), pair.first.clone()))
            .collect();
        if hashes.is_empty() {
            return hashes;
        }
        let current = current.and_then(|object| self.text_in(object));
        let found = self.find(
            current.as_deref(),
            &ExistingValues::new(&[], &ListChanges::default()),
        );
        for (index, pair) in self.pairs().enumerate() {
            if let Some(hash) = hashes.get_mut(pair)
                && let Some(found) = found.get(index)
                && is_salted_hash(found)
            {
                *hash = found.into();
            }
        }
        hashes
    }

    /// Whether `resolved` has any of the values that the `first` render generated here.
    pub fn has_new_value(&self, first: &Object, resolved: &Object) -> bool {
        match self.text_in(resolved) {
            Some(text) if self.pattern.is_some() => {
                self.pairs().any(|pair| text.contains(&pair.first))
            }
            _ => self.place.value_in(resolved) == self.place.value_in(first),
        }
    }

    /// Its text without the checksums in it.
    pub fn without_checksums(
        &self,
        existing: &ExistingValues,
        persistent: &BTreeSet<Pair>,
    ) -> Option<String> {
        let filled = self.pattern.as_ref()?.fill(|_, pair| {
            if persistent.contains(pair) || pair.is_pem() {
                existing.values.get(pair).unwrap_or(&pair.first).clone()
            } else {
                String::new()
            }
        });
        Some(filled.text)
    }

    /// Whether `old` differs from this only where it is generated.
    pub fn fits(&self, old: &Value) -> bool {
        self.pattern
            .as_ref()
            .zip(self.place.read(old))
            .is_some_and(|(pattern, old)| pattern.fits(&old))
    }

    pub fn pairs(&self) -> impl Iterator<Item = &Pair> {
        self.pattern.iter().flat_map(TextPattern::pairs)
    }

    pub fn is_all_generated(&self) -> bool {
        self.pattern
            .as_ref()
            .is_none_or(TextPattern::is_all_generated)
    }

    /// Whether all of it is generated, and an older text is not known to have had parts from Git.
    pub fn is_one_value(&self, old: Option<&str>) -> bool {
        let has_parts_from_git = |old: &str| {
            self.recorded(old).is_some_and(|layout| {
                let parts: Vec<_> = layout.other_parts(old).collect();
                !parts.iter().all(|part| may_be_coincidence(part, true)) || is_list(&parts)
            })
        };
        self.is_all_generated() && !old.is_some_and(has_parts_from_git)
    }

    pub fn is_checksum(&self, persistent: &BTreeSet<Pair>) -> bool {
        let mut own = self
            .pairs()
            .filter(|pair| !persistent.contains(pair) && !pair.is_pem());
        own.any(|pair| pair.is_hex() || self.place.is_named_checksum())
    }

    /// A Secret's value, with the given `hashes` in it.
    pub fn secret_value(
        &self,
        old: Option<&Value>,
        has_same_inputs: bool,
        existing: &ExistingValues,
        hashes: &BTreeMap<Pair, String>,
    ) -> Result<SecretValue, Ambiguous> {
        let old_text = old.and_then(|old| self.place.read(old));
        let as_it_was = || SecretValue {
            value: old.cloned(),
            layout: old_text
                .as_deref()
                .and_then(|old| self.layout_of_unchanged(old)),
        };
        let Some(pattern) = &self.pattern else {
            return Ok(as_it_was());
        };
        let fits = old_text.as_ref().is_some_and(|old| pattern.fits(old));
        let has_hashes = hashes
            .values()
            .all(|hash| old_text.as_ref().is_some_and(|old| old.contains(hash)));
        if old.is_some()
            && has_hashes
            && (self.is_one_value(old_text.as_deref()) || (fits && has_same_inputs))
        {
            return Ok(as_it_was());
        }
        let found = self.find(old_text.as_deref(), existing);
        if found.is_ambiguous {
            return Err(Ambiguous);
        }
        // Another key may copy a list's first value, which must not be given to an entry that is
        // added in front.
        let belongs_to_another = |pair: &Pair, value: &str| {
            pattern
                .pairs()
                .enumerate()
                .any(|(index, other)| other != pair && found.get(index) == Some(value))
        };
        let mut has_kept_any = false;
        let Filled { text, values } = pattern.fill(|index, pair| {
            if let Some(hash) = hashes.get(pair) {
                return hash.clone();
            }
            // Its own copy counts first, since that may have quotes or escapes that another has
            // not.
            let elsewhere = || {
                existing
                    .values
                    .get(pair)
                    .map(String::as_str)
                    .filter(|value| !belongs_to_another(pair, value))
            };
            let chosen = found.get(index).or_else(elsewhere);
            has_kept_any |= chosen.is_some();
            chosen.unwrap_or(&pair.first).into()
        });
        // A password of another form, which Git used to set, has no parts in common with the
        // generated one.
        let is_other_form = |old: &String| {
            !old.contains('\n')
                && !text.contains('\n')
                && !pattern.resembles(old)
                && self.recorded(old).is_none()
        };
        if !has_kept_any && old.is_some() && old_text.as_ref().is_none_or(is_other_form) {
            return Ok(as_it_was());
        }
        let layout = Layout {
            text: Digest::of_bytes(text.as_bytes()),
            values,
        };
        Ok(SecretValue {
            value: Some(self.place.write(text)),
            layout: Some(layout),
        })
    }

    fn recorded(&self, text: &str) -> Option<&Layout> {
        self.layouts.iter().find(|layout| layout.is_of(text))
    }

    fn layout_of_unchanged(&self, text: &str) -> Option<Layout> {
        let inferred = || {
            Some(Layout {
                text: Digest::of_bytes(text.as_bytes()),
                values: self.pattern.as_ref()?.split(text)?,
            })
        };
        self.recorded(text).cloned().or_else(inferred)
    }

    /// What an older text has for each of the generated values.
    pub fn find(&self, old: Option<&str>, existing: &ExistingValues) -> Found {
        let (Some(pattern), Some(old)) = (&self.pattern, old) else {
            return Found::default();
        };
        let recorded = self.recorded(old).map(|layout| layout.values.as_slice());
        locate::find(pattern, old, recorded, existing.hints())
    }

    /// Any other value. `old` is given only if it may stay.
    pub fn other_value(
        &self,
        old: Option<&Value>,
        existing: &ExistingValues,
        persistent: &BTreeSet<Pair>,
    ) -> Option<Value> {
        let (Some(pattern), Some(texts)) = (&self.pattern, &self.place.texts) else {
            return old.cloned();
        };
        let is_persistent = |pair: &Pair| persistent.contains(pair) || pair.is_pem();
        let old_text = old.and_then(|old| self.place.read(old));
        if !pattern.pairs().any(is_persistent)
            && old_text.as_ref().is_some_and(|old| pattern.fits(old))
        {
            return old.cloned();
        }
        if let Some(whole) = existing.values.get(texts)
            && pattern.pairs().all(is_persistent)
        {
            return Some(self.place.write(whole.clone()));
        }
        let found = self.find(old_text.as_deref(), existing);
        let filled = pattern.fill(|index, pair| {
            let elsewhere = existing.values.get(pair).map(String::as_str);
            let chosen = if is_persistent(pair) {
                elsewhere
            } else {
                found.get(index).or(elsewhere)
            };
            chosen.unwrap_or(&pair.first).into()
        });
        Some(self.place.write(filled.text))
    }
}
