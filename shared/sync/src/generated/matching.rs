//! Decides which of an older text's values belongs in which place of the new one.
//!
//! A value stays with its entry, so a user's password follows that user through a list. Only values
//! with no words to distinguish them are matched by position. Nothing is guessed beyond that, since
//! a wrong guess gives one user the password of another.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::{
    entries::{Entries, Entry, Label},
    lists::ListChanges,
    outline::{Outline, SCOPES},
    text::{Filled, Pair, is_salted_hash, is_word, pem_label},
};

/// What the owner's other objects and keys show about a text.
#[derive(Clone, Copy)]
pub(super) struct Hints<'a> {
    /// The values that exist already.
    pub known: &'a BTreeMap<Pair, String>,
    /// The values that make up a whole key of a Secret.
    pub whole_keys: &'a [Pair],
    pub lists: &'a ListChanges,
}

/// What an older text has for a pattern's values.
#[derive(Default)]
pub(super) struct Found {
    /// By the pattern's order. It is `None` for a value that is new.
    values: Vec<Option<String>>,
    /// Whether an old value may belong in another place.
    pub is_ambiguous: bool,
}

impl Found {
    pub fn all(values: impl Iterator<Item = String>, is_ambiguous: bool) -> Self {
        Self {
            values: values.map(Some).collect(),
            is_ambiguous,
        }
    }

    pub fn get(&self, index: usize) -> Option<&str> {
        self.values.get(index)?.as_deref()
    }
}

/// `pairs` has an item for each place in `new`, which is `None` where Git sets the value.
/// `recorded` has those of `old`'s values that are known to be generated.
pub(super) fn assign(
    new: &Filled,
    pairs: &[Option<&Pair>],
    old: &Filled,
    recorded: &[Range<usize>],
    hints: Hints,
) -> Found {
    let new_outline = Outline::of(new);
    let old_outline = Outline::of(old);
    let new_entries = Entries::of(&new_outline);
    let old_entries = Entries::of(&old_outline);
    let mut matching = Matching {
        new,
        pairs,
        old,
        recorded,
        new_entries,
        old_entries,
        hints,
        chosen: BTreeMap::new(),
    };
    let is_ambiguous = matching.run().is_err();
    let generated = pairs.iter().enumerate().filter(|(_, pair)| pair.is_some());
    Found {
        values: generated
            .map(|(place, _)| matching.value_of(place).map(Into::into))
            .collect(),
        is_ambiguous,
    }
}

/// It is not clear which value belongs where.
pub(super) struct Ambiguous;

/// A *place* is the index of a value in the new text, and a *value* the index of one in the old.
struct Matching<'a> {
    new: &'a Filled,
    pairs: &'a [Option<&'a Pair>],
    old: &'a Filled,
    recorded: &'a [Range<usize>],
    new_entries: Entries<'a>,
    old_entries: Entries<'a>,
    hints: Hints<'a>,
    /// The value for each place that has one so far.
    chosen: BTreeMap<usize, usize>,
}

/// For a place and a value, the number of words that only they have.
type Votes = BTreeMap<(usize, usize), usize>;

impl Matching<'_> {
    fn run(&mut self) -> Result<(), Ambiguous> {
        if self.match_by_lists()? {
            return Ok(());
        }
        self.match_known();
        let (votes, renamed): (Votes, Votes) =
            self.votes().into_iter().partition(|((place, value), _)| {
                have_same_name(&self.new_entries.all[*place], &self.old_entries.all[*value])
            });
        self.match_by_votes(&votes)?;
        self.match_anonymous()?;
        self.match_by_form(&renamed)
    }

    fn unmatched_places(&self) -> Vec<usize> {
        (0..self.pairs.len())
            .filter(|place| !self.chosen.contains_key(place))
            .collect()
    }

    fn unmatched_values(&self) -> Vec<usize> {
        let taken: BTreeSet<_> = self.chosen.values().collect();
        (0..self.old.values.len())
            .filter(|value| !taken.contains(value))
            .collect()
    }

    /// A generated value that occurs in several places is the same in all.
    fn value_of(&self, place: usize) -> Option<&str> {
        let copy = || {
            self.chosen
                .iter()
                .find(|(other, _)| self.is_same_place(place, **other))
                .map(|(_, value)| value)
        };
        self.chosen
            .get(&place)
            .or_else(copy)
            .map(|value| self.old.value(*value))
    }

    fn is_same_place(&self, a: usize, b: usize) -> bool {
        a == b || (self.pairs[a].is_some() && self.pairs[a] == self.pairs[b])
    }

    /// Copies are left to their labels, since each may be escaped in its own way.
    fn match_known(&mut self) {
        for (place, pair) in self.pairs.iter().enumerate() {
            let Some(known) = pair.and_then(|pair| self.hints.known.get(pair)) else {
                continue;
            };
            if self.pairs.iter().filter(|other| *other == pair).count() > 1 {
                continue;
            }
            if let Some(value) = self
                .unmatched_values()
                .into_iter()
                .find(|value| self.old.value(*value) == known)
            {
                self.chosen.insert(place, value);
            }
        }
    }

    /// For a text that is only a list of values. Returns whether a list of names elsewhere has
    /// decided it.
    fn match_by_lists(&mut self) -> Result<bool, Ambiguous> {
        let is_bare = |entry: &Entry| entry.words.is_empty();
        if !self
            .new_entries
            .all
            .iter()
            .chain(&self.old_entries.all)
            .all(is_bare)
        {
            return Ok(false);
        }
        let Some(positions) = self
            .hints
            .lists
            .positions(self.old.values.len(), self.pairs.len())?
        else {
            return Ok(false);
        };
        self.chosen.extend(
            positions
                .iter()
                .enumerate()
                .filter_map(|(place, value)| Some((place, (*value)?))),
        );
        Ok(true)
    }

    /// The votes of all scopes count together, so that a number in one cannot hide a name in a
    /// wider one.
    fn votes(&self) -> Votes {
        let places = self.unmatched_places();
        let values = self.unmatched_values();
        let mut words = BTreeMap::<(usize, usize), BTreeSet<&str>>::new();
        for scope in SCOPES.into_iter().map(Some).chain([None]) {
            let in_old = self.old_entries.unique_labels(scope);
            for (label, place) in self.new_entries.unique_labels(scope) {
                let Some(&value) = in_old.get(&label) else {
                    continue;
                };
                let are_unmatched =
                    places.binary_search(&place).is_ok() && values.binary_search(&value).is_ok();
                let is_flat =
                    self.new_entries.all[place].is_flat || self.old_entries.all[value].is_flat;
                if !are_unmatched
                    || !self.is_same_kind(place, value)
                    || (scope.is_none() && !is_flat)
                {
                    continue;
                }
                match label {
                    Label::Words { words, .. } | Label::Path { words, .. } if words.is_empty() => {}
                    Label::Words { .. } | Label::Path { .. } => {
                        words.entry((place, value)).or_default();
                    }
                    Label::Key(word)
                    | Label::Name { name: word, .. }
                    | Label::Word { word, .. } => {
                        words.entry((place, value)).or_default().insert(word);
                    }
                }
            }
        }
        words
            .into_iter()
            .map(|(candidate, words)| (candidate, words.len()))
            .collect()
    }

    fn is_same_kind(&self, place: usize, value: usize) -> bool {
        pem_label(self.new.value(place)) == pem_label(self.old.value(value))
    }

    fn match_by_votes(&mut self, votes: &Votes) -> Result<(), Ambiguous> {
        let compete = |(place, value): (usize, usize),
                       (other_place, other_value): (usize, usize)| {
            (place == other_place && self.old.value(value) != self.old.value(other_value))
                || (value == other_value && !self.is_same_place(place, other_place))
        };
        // A word such as `true` may move from one value to another while all stay where they were.
        let wins = |&(place, value): &(usize, usize)| {
            let has_stayed = place == value && self.pairs.len() == self.old.values.len();
            let mut competitors = votes
                .iter()
                .filter(|(other, _)| compete((place, value), **other));
            competitors.all(|(_, other_count)| has_stayed && votes[&(place, value)] > *other_count)
        };
        let winners: Vec<_> = votes.keys().copied().filter(wins).collect();
        self.chosen.extend(winners.iter().copied());
        let is_undecided = |&(place, value): &(usize, usize)| {
            self.pairs[place].is_some()
                && !winners.iter().any(|(other_place, other_value)| {
                    place == *other_place || value == *other_value
                })
        };
        if votes.keys().any(is_undecided) {
            Err(Ambiguous)
        } else {
            Ok(())
        }
    }

    /// Values that no word distinguishes keep their order. More may follow them, but it is not
    /// known which has been removed.
    fn match_anonymous(&mut self) -> Result<(), Ambiguous> {
        let mut groups = BTreeMap::<_, (Vec<usize>, Vec<usize>)>::new();
        for place in self.unmatched_places() {
            let group = (
                &self.new_entries.all[place].key,
                pem_label(self.new.value(place)),
            );
            groups.entry(group).or_default().0.push(place);
        }
        for value in self.unmatched_values() {
            let group = (
                &self.old_entries.all[value].key,
                pem_label(self.old.value(value)),
            );
            groups.entry(group).or_default().1.push(value);
        }
        let mut chosen = Vec::new();
        for (places, values) in groups.into_values() {
            let are_anonymous = |entries: &Entries, indices: &[usize]| {
                let mut entries = indices.iter().map(|index| &entries.all[*index]);
                entries
                    .all(|entry| entry.is_anonymous || entry.words.is_empty() || !entry.has_peers)
            };
            let is_list = places.len().max(values.len()) > 1;
            if !is_list
                || !are_anonymous(&self.new_entries, &places)
                || !are_anonymous(&self.old_entries, &values)
            {
                continue;
            }
            if places.len() < values.len()
                && places.iter().any(|place| self.pairs[*place].is_some())
            {
                return Err(Ambiguous);
            }
            chosen.extend(places.into_iter().zip(values));
        }
        self.chosen.extend(chosen);
        Ok(())
    }

    /// A value that is left over is given to a place that is left over, if neither text has another
    /// of its form.
    fn match_by_form(&mut self, renamed: &Votes) -> Result<(), Ambiguous> {
        let used: BTreeSet<_> = self
            .chosen
            .values()
            .map(|value| self.old.value(*value))
            .collect();
        let mut left_over = self.unmatched_values();
        left_over.retain(|value| !used.contains(self.old.value(*value)));
        for place in self.unmatched_places() {
            let is_known =
                self.pairs[place].is_some_and(|pair| self.hints.known.contains_key(pair));
            if is_known || self.pairs[place].is_none() || self.value_of(place).is_some() {
                continue;
            }
            let Some(&value) = left_over.iter().find(|value| self.has_form(place, **value)) else {
                // A chart may change a value's name and its length at once.
                let may_be_same_value = |value: usize| {
                    let is_generated = self.recorded.contains(&self.old.values[value]);
                    renamed.contains_key(&(place, value))
                        || (is_generated && self.is_same_kind(place, value))
                };
                if left_over.iter().copied().any(may_be_same_value) {
                    return Err(Ambiguous);
                }
                continue;
            };
            let mut other_places =
                (0..self.pairs.len()).filter(|other| !self.is_same_place(place, *other));
            let mut other_values = (0..self.old.values.len())
                .filter(|other| self.old.value(*other) != self.old.value(value));
            if other_places.any(|other| self.has_form(other, value))
                || other_values.any(|other| self.has_form(place, other))
                || self.is_of_new_key(place)
            {
                return Err(Ambiguous);
            }
            self.chosen.insert(place, value);
        }
        Ok(())
    }

    /// Whether a place has a copy or a salted hash of a new key's value. That key may be a new
    /// user's.
    fn is_of_new_key(&self, place: usize) -> bool {
        let Hints {
            known, whole_keys, ..
        } = self.hints;
        let is_this_value =
            |key: &Pair| self.pairs[place].is_some_and(|pair| pair.second == key.second);
        let is_the_key_itself = self.new.text.trim() == self.new.value(place);
        !is_the_key_itself
            && whole_keys
                .iter()
                .any(|key| is_this_value(key) && !known.contains_key(key))
    }

    /// Whether what generates a place's value could have made an old one.
    fn has_form(&self, place: usize, value: usize) -> bool {
        let Some(pair) = self.pairs[place] else {
            return false;
        };
        let value = self.old.value(value);
        if pair.is_pem() || pem_label(value).is_some() {
            return pem_label(&pair.first) == pem_label(value);
        }
        if is_salted_hash(&pair.first) {
            return is_salted_hash(value);
        }
        // Quoting and escapes lengthen a value that has punctuation.
        let may_be_escaped =
            value.contains(['\\', '%', '\'', '"']) && !pair.first.chars().all(is_word);
        [pair.first.len(), pair.second.len()].contains(&value.len())
            || (may_be_escaped && value.len() > pair.second.len())
    }
}

/// Whether nothing shows that two entries have different names. Those that do may still share a
/// role or a host.
fn have_same_name(new: &Entry, old: &Entry) -> bool {
    if !new.has_peers && !old.has_peers {
        let begins = |entry: &Entry, other: &Entry| {
            entry
                .field
                .first()
                .is_none_or(|word| other.field.contains(word))
        };
        return new.key == old.key || begins(new, old) || begins(old, new);
    }
    let is_in = |entry: &Entry, other: &Entry| {
        entry.names.is_empty()
            || entry
                .names
                .iter()
                .any(|name| other.words.contains(name) || other.path.contains(name))
    };
    is_in(new, old) && is_in(old, new)
}
