//! The generated values that exist already, and the forms in which a chart may copy them.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA512, digest};
use serde_json::Value;
use tandem_manifest::Object;

use super::{
    field::Field,
    lists::ListChanges,
    matching::Hints,
    place::Place,
    text::{MIN_RECOGNISABLE, Pair, TextPattern},
};

/// The most Secret values that are searched for in other texts.
const MAX_SEARCHED: usize = 1000;

/// For each generated value, the one that exists already.
pub(super) struct ExistingValues<'a> {
    pub values: BTreeMap<Pair, String>,
    whole_keys: &'a [Pair],
    lists: &'a ListChanges,
}

impl<'a> ExistingValues<'a> {
    pub fn new(whole_keys: &'a [Pair], lists: &'a ListChanges) -> Self {
        Self {
            values: BTreeMap::new(),
            whole_keys,
            lists,
        }
    }

    pub fn hints(&self) -> Hints<'_> {
        Hints {
            known: &self.values,
            whole_keys: self.whole_keys,
            lists: self.lists,
        }
    }

    /// The first value that is found for a pair counts.
    fn record(&mut self, pair: &Pair, value: &str) {
        for (pair, value) in forms_of_pair(pair).zip(forms(value)) {
            self.values.entry(pair).or_insert(value);
        }
        self.values
            .entry(pair.clone())
            .or_insert_with(|| value.into());
    }

    /// Records what `old` has for each of a field's values that is `wanted`.
    pub fn record_from(
        &mut self,
        field: &Field,
        old: Option<&Value>,
        wanted: impl Fn(&Pair) -> bool,
    ) {
        let Some(pattern) = &field.pattern else {
            return;
        };
        let Some(old) = old.and_then(|old| field.place.read(old)) else {
            return;
        };
        if let Some(texts) = &field.place.texts
            && field.is_one_value(Some(&old))
            && pattern.pairs().all(&wanted)
        {
            self.record(texts, &old);
        }
        let found = field.find(Some(&old), self);
        for (index, pair) in pattern.pairs().enumerate().filter(|(_, pair)| wanted(pair)) {
            if let Some(value) = found.get(index) {
                self.record(pair, value);
            }
        }
    }
}

/// The values that make up a whole key of a Secret and differ between two of its versions, also in
/// their other [`forms`], longest first.
pub(super) fn secret_values<'a>(
    objects: impl Iterator<Item = (&'a Object, &'a Object)>,
) -> Vec<Pair> {
    let places = objects.flat_map(|(first, second)| Place::all(first, second));
    let mut values = Vec::new();
    for texts in places
        .filter(|place| place.is_secret && !place.is_salted())
        .filter_map(|place| place.texts)
    {
        let pattern = TextPattern::of(&texts.first, &texts.second, &[]);
        if pattern.is_all_generated() {
            values.extend(pattern.pairs().cloned());
            values.push(texts);
        }
    }
    values.retain(|pair| pair.first.len().min(pair.second.len()) >= MIN_RECOGNISABLE);
    values.truncate(MAX_SEARCHED);
    // One that holds another, such as `USER:PASSWORD`, is made of that one.
    let holds_another = |pair: &Pair| {
        values
            .iter()
            .any(|other| other.first != pair.first && pair.first.contains(&other.first))
    };
    let plain: BTreeSet<_> = values
        .iter()
        .filter(|pair| !holds_another(pair))
        .cloned()
        .collect();
    let mut all: Vec<_> = values.iter().flat_map(forms_of_pair).chain(plain).collect();
    all.sort_by(|a, b| (b.first.len(), b).cmp(&(a.first.len(), a)));
    all.dedup();
    all
}

/// What Helm's `b64enc`, `sha1sum`, `sha256sum` and `sha512sum` make of a text.
fn forms(text: &str) -> [String; 4] {
    let sum = |algorithm| hex::encode(digest(algorithm, text.as_bytes()));
    [
        BASE64_STANDARD.encode(text),
        sum(&SHA1_FOR_LEGACY_USE_ONLY),
        sum(&SHA256),
        sum(&SHA512),
    ]
}

fn forms_of_pair(pair: &Pair) -> impl Iterator<Item = Pair> + use<> {
    forms(&pair.first)
        .into_iter()
        .zip(forms(&pair.second))
        .map(|(first, second)| Pair { first, second })
}
