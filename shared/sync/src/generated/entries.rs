//! The entry that each value of a text belongs to, such as one user in a list, and the words that
//! identify it.
//!
//! Values with the same key, such as `password`, are *peers*. A value's entry is the widest part of
//! the text around it that holds none of its peers.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::{
    outline::{Outline, SCOPES, Scope, without_digits},
    records::records,
};

/// How a key ends whose value names an entry.
const NAME_KEYS: [&str; 3] = ["name", "user", "login"];
/// A key that ends so names an entry too, unless its value has digits and may only count the
/// entries.
const ID_KEY: &str = "id";

pub(super) struct Entry<'t> {
    /// The word before the value, without digits.
    pub key: Option<String>,
    pub words: Vec<&'t str>,
    /// The words of the value's own field.
    pub field: Vec<&'t str>,
    /// The words that head the blocks which the value is in.
    pub path: Vec<&'t str>,
    /// Its heading, or else the values of keys such as `name`, unless all its peers have those too.
    pub names: Vec<&'t str>,
    pub has_peers: bool,
    /// Whether only the lines or fields beside its own can distinguish it from a peer.
    pub is_flat: bool,
    /// Whether a peer has just the same words.
    pub is_anonymous: bool,
    range: Range<usize>,
}

/// Something by which a value may be recognised in another version of its text.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label<'t> {
    /// Its key, with digits.
    Key(&'t str),
    Name {
        name: &'t str,
        key: Option<&'t str>,
    },
    /// With a key, it distinguishes two values of one entry.
    Word {
        word: &'t str,
        is_before: bool,
        key: Option<&'t str>,
    },
    /// It identifies a value whose block holds a peer as well.
    Path {
        words: Vec<&'t str>,
        key: Option<&'t str>,
    },
    /// All the words of a scope. It identifies an entry whose single words others have too.
    Words {
        words: Vec<&'t str>,
        key: Option<&'t str>,
    },
}

/// The entries of one text, by their values' order.
pub(super) struct Entries<'t> {
    outline: &'t Outline,
    pub all: Vec<Entry<'t>>,
}

impl<'t> Entries<'t> {
    pub fn of(outline: &'t Outline) -> Self {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for index in 0..outline.offsets.len() {
            by_key
                .entry(outline.key(index).map(without_digits))
                .or_default()
                .push(index);
        }
        let mut all = BTreeMap::new();
        for (key, peers) in by_key {
            all.extend(peers.iter().copied().zip(entries(outline, key, &peers)));
        }
        Self {
            outline,
            all: all.into_values().collect(),
        }
    }

    /// The labels that only one value has, each with that value. With no scope they come from the
    /// whole entries.
    pub fn unique_labels(&self, scope: Option<Scope>) -> BTreeMap<Label<'_>, usize> {
        let mut owners = BTreeMap::new();
        for (index, entry) in self.all.iter().enumerate() {
            let range = scope.map_or(Some(entry.range.clone()), |scope| {
                self.outline.scope(index, scope)
            });
            let Some(range) = range else { continue };
            let others = || {
                self.outline
                    .values_in(&range)
                    .filter(|other| *other != index)
            };
            let is_alone = others().next().is_none();
            let holds_peer = others().any(|other| self.all[other].key == entry.key);
            for label in self.labels(index, &range) {
                // Among other values, a word is one value's own only with a key that they lack.
                let is_own =
                    is_alone || (!holds_peer && !matches!(label, Label::Word { key: None, .. }));
                owners
                    .entry(label)
                    .and_modify(|owner| *owner = None)
                    .or_insert(is_own.then_some(index));
            }
            let path = Label::Path {
                words: entry.path.clone(),
                key: entry.key.as_deref(),
            };
            owners
                .entry(path)
                .and_modify(|owner| *owner = None)
                .or_insert(Some(index));
        }
        owners
            .into_iter()
            .filter_map(|(label, owner)| Some((label, owner?)))
            .collect()
    }

    fn labels(&self, index: usize, range: &Range<usize>) -> BTreeSet<Label<'_>> {
        let entry = &self.all[index];
        let offset = self.outline.offsets[index];
        let key = entry.key.as_deref();
        let mut labels = BTreeSet::from([Label::Words {
            words: self.outline.words(range),
            key,
        }]);
        labels.extend(self.outline.key(index).map(Label::Key));
        labels.extend(entry.names.iter().map(|name| Label::Name { name, key }));
        for (side, is_before) in [(range.start..offset, true), (offset..range.end, false)] {
            for word in self.outline.words(&side) {
                labels.extend([None, key].map(|key| Label::Word {
                    word,
                    is_before,
                    key,
                }));
            }
        }
        labels
    }
}

/// The entries of all the values that have one key.
fn entries<'t>(outline: &'t Outline, key: Option<String>, peers: &[usize]) -> Vec<Entry<'t>> {
    let ranges = ranges(outline, peers);
    let words_in = |index: usize, scope| {
        outline
            .scope(index, scope)
            .map(|range| outline.words(&range))
            .unwrap_or_default()
    };
    let heading = |words: &[&str]| words.first().map(|word| without_digits(word));
    let all_words: Vec<_> = ranges
        .iter()
        .map(|(range, _)| outline.words(range))
        .collect();
    let with_words = count(&all_words);
    let with_word = count(all_words.iter().flat_map(BTreeSet::from_iter));
    let with_heading = count(all_words.iter().map(|words| heading(words)));
    let with_field = count(peers.iter().map(|index| words_in(*index, Scope::Field)));

    let mut entries = Vec::new();
    for ((index, (range, is_flat)), words) in peers.iter().zip(ranges).zip(&all_words) {
        let field = words_in(*index, Scope::Field);
        // What is above a numbered line such as `KEY_2=` is more likely a comment than its name.
        let is_numbered = is_flat && with_field[&field] == 1;
        let has_heading = peers.len() > 1 && with_heading[&heading(words)] == 1 && !is_numbered;
        let named = words
            .windows(2)
            .filter(|two| is_name(two[0], two[1]) && with_word[&two[1]] < peers.len());
        let mut names: Vec<_> = named.map(|two| two[1]).collect();
        // A list item begins with whichever key comes first.
        let is_item = outline.text[range.clone()].trim_start().starts_with("- ");
        if has_heading && (names.is_empty() || !is_item) {
            names = words.iter().take(1).copied().collect();
        }
        entries.push(Entry {
            key: key.clone(),
            words: words.clone(),
            field,
            path: outline.path(*index),
            names,
            has_peers: peers.len() > 1,
            is_flat,
            is_anonymous: with_words[words] > 1,
            range,
        });
    }
    entries
}

fn is_name(key: &str, value: &str) -> bool {
    let key = key.to_lowercase();
    NAME_KEYS.iter().any(|end| key.ends_with(end))
        || (key.ends_with(ID_KEY) && without_digits(value) == value)
}

fn count<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    counts
}

/// Where each one's entry is, and whether it is flat.
fn ranges(outline: &Outline, peers: &[usize]) -> Vec<(Range<usize>, bool)> {
    if let [only] = peers {
        return vec![(outline.context(*only), false)];
    }
    let mut ranges = Vec::new();
    let mut alike = BTreeMap::<Vec<String>, Vec<usize>>::new();
    for (position, index) in peers.iter().enumerate() {
        let neighbours = [
            position.checked_sub(1).map(|before| &peers[before]),
            peers.get(position + 1),
        ];
        let holds_no_peer = |range: &Range<usize>| {
            neighbours
                .iter()
                .flatten()
                .all(|peer| !range.contains(&outline.offsets[**peer]))
        };
        let mut scopes = SCOPES
            .into_iter()
            .filter_map(|scope| Some((scope, outline.scope(*index, scope)?)));
        let offset = outline.offsets[*index];
        let (scope, range) = scopes
            .rfind(|(_, range)| holds_no_peer(range))
            .unwrap_or((Scope::Field, offset..offset + 1));
        let is_in_braces = outline
            .scope(*index, Scope::Braces)
            .is_some_and(|braces| holds_no_peer(&braces));
        if matches!(scope, Scope::Field | Scope::Line) && !is_in_braces {
            let words = outline.words(&range).into_iter().map(without_digits);
            alike.entry(words.collect()).or_default().push(position);
        }
        ranges.push((range, false));
    }
    for positions in alike.into_values().filter(|positions| positions.len() > 1) {
        let values: Vec<_> = positions.iter().map(|position| peers[*position]).collect();
        for (position, record) in positions.into_iter().zip(records(outline, &values)) {
            ranges[position] = (record, true);
        }
    }
    ranges
}
