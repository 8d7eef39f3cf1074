//! The generated values that exist already, and the forms in which a chart may copy them.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA512, digest};
use serde_json::Value;
use tandem_manifest::Object;

use super::{
    field::Field,
    lists::Lists,
    matching::Hints,
    place::Place,
    text::{MIN_RECOGNISABLE, Pair, Pattern},
};

/// The most Secret values that are searched for in other texts.
const MAX_SEARCHED: usize = 1000;

/// For each generated value, the one that exists already.
pub(super) struct Kept<'a> {
    pub values: BTreeMap<Pair, String>,
    whole_keys: &'a [Pair],
    lists: &'a Lists,
}

impl<'a> Kept<'a> {
    pub fn new(whole_keys: &'a [Pair], lists: &'a Lists) -> Self {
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

    /// The first value that is found for a pair stands.
    fn learn(&mut self, pair: &Pair, value: &str) {
        for (pair, value) in forms_of_pair(pair).zip(forms(value)) {
            self.values.entry(pair).or_insert(value);
        }
        self.values
            .entry(pair.clone())
            .or_insert_with(|| value.into());
    }

    /// Learns what `old` has for each of a field's values that is `wanted`.
    pub fn learn_from(
        &mut self,
        field: &Field,
        old: Option<&Value>,
        wanted: impl Fn(&Pair) -> bool,
    ) {
        let Some((pattern, old)) = field
            .pattern
            .as_ref()
            .zip(old.and_then(|old| field.place.read(old)))
        else {
            return;
        };
        if let Some(texts) = field
            .place
            .texts
            .as_ref()
            .filter(|_| field.is_one_value(Some(&old)))
        {
            let pairs: Vec<_> = pattern.pairs().collect();
            if pairs.iter().all(|pair| wanted(pair)) {
                self.learn(texts, &old);
            }
        }
        let found = field.find(Some(&old), self);
        for (index, pair) in pattern.pairs().enumerate().filter(|(_, pair)| wanted(pair)) {
            if let Some(value) = found.get(index) {
                self.learn(pair, value);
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
        let pattern = Pattern::of(&texts.first, &texts.second, &[]);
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
            .any(|it| it.first != pair.first && pair.first.contains(&it.first))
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
