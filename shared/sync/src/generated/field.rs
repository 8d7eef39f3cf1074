//! One generated place of an object, and the value that it gets.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tandem_manifest::Object;

use super::{
    kept::Kept,
    place::Place,
    text::{Pair, Pattern, is_salted_hash},
};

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
    pub pattern: Option<Pattern>,
    pub renewal: Renewal,
    /// Salted hashes of passwords from Git, in a text whose other generated values never change.
    pub git_hashes: Vec<Pair>,
}

impl Field {
    pub fn new(place: Place, renewal: Renewal, known: &[Pair]) -> Self {
        let pattern = place.texts.as_ref().map(|texts| Pattern::of(&texts.first, &texts.second, known));
        Self { place, pattern, renewal, git_hashes: Vec::new() }
    }

    fn text_in(&self, object: &Object) -> Option<String> {
        self.place.read(self.place.value_in(object)?)
    }

    /// The salted hashes that have the same input in a further comparison render.
    pub fn hashes_with_same_input(&self, third: &Object) -> Vec<Pair> {
        let Some((texts, third)) = self.place.texts.as_ref().zip(self.text_in(third)) else { return Vec::new() };
        let pattern = Pattern::of(&texts.first, &third, &[]);
        let is_the_same = |pair: &&Pair| is_salted_hash(&pair.first) && pattern.pairs().any(|other| other == *pair);
        self.pairs().filter(is_the_same).cloned().collect()
    }

    /// A value for each of `git_hashes`: that of `current`, which was made for the same passwords, or else the new one.
    pub fn choose_hashes(&self, current: Option<&Object>) -> BTreeMap<Pair, String> {
        let mut hashes: BTreeMap<_, _> =
            self.git_hashes.iter().map(|pair| (pair.clone(), pair.first.clone())).collect();
        if let Some(pattern) = self.pattern.as_ref().filter(|_| !hashes.is_empty()) {
            pattern.fill(current.and_then(|object| self.text_in(object)).as_deref(), |pair, found| {
                if let Some((hash, found)) = hashes.get_mut(pair).zip(found.filter(|found| is_salted_hash(found))) {
                    *hash = found.into();
                }
                found.unwrap_or(&pair.first).into()
            });
        }
        hashes
    }

    /// Whether `settled` has any of the values that the `first` render generated here.
    pub fn has_new_value(&self, first: &Object, settled: &Object) -> bool {
        match self.text_in(settled).filter(|_| self.pattern.is_some()) {
            Some(text) => self.pairs().any(|pair| text.contains(&pair.first)),
            None => self.place.value_in(settled) == self.place.value_in(first),
        }
    }

    /// Its text without the checksums in it.
    pub fn without_checksums(&self, kept: &Kept, lasting: &BTreeSet<Pair>) -> Option<String> {
        Some(self.pattern.as_ref()?.fill(None, |pair, _| match lasting.contains(pair) || pair.is_pem() {
            true => kept.0.get(pair).unwrap_or(&pair.first).clone(),
            false => String::new(),
        }))
    }

    /// Whether `old` differs from this only where it is generated.
    pub fn fits(&self, old: &Value) -> bool {
        self.pattern.as_ref().zip(self.place.read(old)).is_some_and(|(pattern, old)| pattern.fits(&old))
    }

    pub fn pairs(&self) -> impl Iterator<Item = &Pair> {
        self.pattern.iter().flat_map(Pattern::pairs)
    }

    pub fn is_all_generated(&self) -> bool {
        self.pattern.as_ref().is_none_or(Pattern::is_all_generated)
    }

    pub fn is_checksum(&self, lasting: &BTreeSet<Pair>) -> bool {
        let mut own = self.pairs().filter(|pair| !lasting.contains(pair) && !pair.is_pem());
        own.any(|pair| pair.is_hex() || self.place.is_named_checksum())
    }

    /// A Secret's value, with the given `hashes` in it. `None` leaves the first render's.
    pub fn secret_value(
        &self,
        old: Option<&Value>,
        has_same_inputs: bool,
        kept: &Kept,
        hashes: &BTreeMap<Pair, String>,
    ) -> Option<Value> {
        let old_text = old.and_then(|old| self.place.read(old));
        let Some(pattern) = &self.pattern else { return old.cloned() };
        let fits = old_text.as_ref().is_some_and(|old| pattern.fits(old));
        let has_hashes = hashes.values().all(|hash| old_text.as_ref().is_some_and(|old| old.contains(hash)));
        if old.is_some() && has_hashes && (pattern.is_all_generated() || (fits && has_same_inputs)) {
            return old.cloned();
        }
        let mut has_kept_any = false;
        let text = pattern.fill(old_text.as_deref(), |pair, found| {
            if let Some(hash) = hashes.get(pair) {
                return hash.clone();
            }
            let elsewhere = kept.0.get(pair).map(String::as_str);
            let is_here_too = |value: &&str| old_text.as_ref().is_some_and(|old| old.contains(value));
            let chosen = elsewhere.filter(is_here_too).or(found).or(elsewhere);
            has_kept_any |= chosen.is_some();
            chosen.unwrap_or(&pair.first).into()
        });
        // A password of another form, which Git used to set, has no parts in common with the generated one.
        let is_other_form = |old: &String| !old.contains('\n') && !text.contains('\n') && !pattern.is_akin_to(old);
        if !has_kept_any && old.is_some() && old_text.as_ref().is_none_or(is_other_form) {
            return old.cloned();
        }
        Some(self.place.write(text))
    }

    /// Any other value. `old` is given only if it may stay.
    pub fn other_value(&self, old: Option<&Value>, kept: &Kept, lasting: &BTreeSet<Pair>) -> Option<Value> {
        let Some((pattern, texts)) = self.pattern.as_ref().zip(self.place.texts.as_ref()) else { return old.cloned() };
        let is_lasting = |pair: &Pair| lasting.contains(pair) || pair.is_pem();
        let old_text = old.and_then(|old| self.place.read(old));
        if !pattern.pairs().any(is_lasting) && old_text.as_ref().is_some_and(|old| pattern.fits(old)) {
            return old.cloned();
        }
        if let Some(whole) = kept.0.get(texts).filter(|_| pattern.pairs().all(is_lasting)) {
            return Some(self.place.write(whole.clone()));
        }
        Some(self.place.write(pattern.fill(old_text.as_deref(), |pair, found| {
            let elsewhere = kept.0.get(pair).map(String::as_str);
            let chosen = if is_lasting(pair) { elsewhere } else { found.or(elsewhere) };
            chosen.unwrap_or(&pair.first).into()
        })))
    }
}
