//! Decides which of an older text's values belongs in which place of the new one.
//!
//! A value goes with the nearest words that only it has, so a user's password follows that user through a list. Where
//! no word decides, it keeps its position. Nothing is guessed beyond that, since a wrong guess gives one user the
//! password of another.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    labels::{Label, Outline, Scope},
    text::{Filled, Pair, is_salted_hash, is_word, pem_label},
};

/// From the narrowest to the widest.
const SCOPES: [Scope; 6] =
    [Scope::Field, Scope::Braces, Scope::Line, Scope::Block(0), Scope::Block(1), Scope::Block(2)];

/// What an older text has for a pattern's values.
#[derive(Default)]
pub(super) struct Found {
    /// By the pattern's order. It is `None` for a value that is new.
    values: Vec<Option<String>>,
    /// Whether a value that seems new may be one of the old ones.
    pub is_ambiguous: bool,
}

impl Found {
    pub fn all(values: impl Iterator<Item = String>) -> Self {
        Self { values: values.map(Some).collect(), is_ambiguous: false }
    }

    pub fn get(&self, index: usize) -> Option<&str> {
        self.values.get(index)?.as_deref()
    }
}

/// `pairs` has an item for each place in `new`, which is `None` where Git sets the value.
pub(super) fn assign(new: &Filled, pairs: &[Option<&Pair>], old: &Filled, known: &BTreeMap<Pair, String>) -> Found {
    let outlines = (Outline::of(new), Outline::of(old));
    let mut matching = Matching { new, pairs, old, outlines, known, chosen: BTreeMap::new() };
    let is_ambiguous = matching.run().is_err();
    let generated = pairs.iter().enumerate().filter(|(_, pair)| pair.is_some());
    Found { values: generated.map(|(place, _)| matching.value_of(place).map(Into::into)).collect(), is_ambiguous }
}

/// It cannot be told which value belongs where.
pub(super) struct Ambiguous;

/// A *place* is the index of a value in the new text, and a *value* the index of one in the old.
struct Matching<'a> {
    new: &'a Filled,
    pairs: &'a [Option<&'a Pair>],
    old: &'a Filled,
    outlines: (Outline, Outline),
    known: &'a BTreeMap<Pair, String>,
    /// The value for each place that has one so far.
    chosen: BTreeMap<usize, usize>,
}

impl Matching<'_> {
    fn run(&mut self) -> Result<(), Ambiguous> {
        self.match_known();
        SCOPES.into_iter().try_for_each(|scope| self.match_labels(scope))?;
        if self.outlines.0.words() == self.outlines.1.words() && self.pairs.len() != self.old.values.len() {
            // Only the number of values has changed, and they have no names.
            self.match_in_order();
        }
        self.match_labels(Scope::Neighbours)?;
        if self.pairs.len() == self.old.values.len() && self.chosen.iter().all(|(place, value)| place == value) {
            self.match_in_order();
        }
        self.match_by_form()
    }

    fn open_places(&self) -> Vec<usize> {
        (0..self.pairs.len()).filter(|place| !self.chosen.contains_key(place)).collect()
    }

    fn open_values(&self) -> Vec<usize> {
        let taken: BTreeSet<_> = self.chosen.values().collect();
        (0..self.old.values.len()).filter(|value| !taken.contains(value)).collect()
    }

    /// A generated value that stands in several places is the same in all.
    fn value_of(&self, place: usize) -> Option<&str> {
        let copy = || self.chosen.iter().find(|(other, _)| self.is_same_place(place, **other)).map(|(_, value)| value);
        self.chosen.get(&place).or_else(copy).map(|value| self.old.value(*value))
    }

    fn is_same_place(&self, a: usize, b: usize) -> bool {
        a == b || (self.pairs[a].is_some() && self.pairs[a] == self.pairs[b])
    }

    /// Copies are left to their labels, since each may be escaped in its own way.
    fn match_known(&mut self) {
        for (place, pair) in self.pairs.iter().enumerate() {
            let Some(known) = pair.and_then(|pair| self.known.get(pair)) else { continue };
            if self.pairs.iter().filter(|other| *other == pair).count() > 1 {
                continue;
            }
            if let Some(value) = self.open_values().into_iter().find(|value| self.old.value(*value) == known) {
                self.chosen.insert(place, value);
            }
        }
    }

    fn match_labels(&mut self, scope: Scope) -> Result<(), Ambiguous> {
        let (places, values) = (self.open_places(), self.open_values());
        if values.is_empty() || places.iter().all(|place| self.pairs[*place].is_none()) {
            return Ok(());
        }
        let in_old = sole_owners(&self.outlines.1, self.old.values.len(), scope);
        let mut votes = BTreeMap::<(usize, usize), usize>::new();
        for (label, place) in sole_owners(&self.outlines.0, self.pairs.len(), scope) {
            let Some(&value) = in_old.get(&label) else { continue };
            let are_open = places.binary_search(&place).is_ok() && values.binary_search(&value).is_ok();
            if are_open && pem_label(self.new.value(place)) == pem_label(self.old.value(value)) {
                *votes.entry((place, value)).or_default() += 1;
            }
        }
        let are_rivals = |(place, value): (usize, usize), (other_place, other_value): (usize, usize)| {
            (place == other_place && self.old.value(value) != self.old.value(other_value))
                || (value == other_value && !self.is_same_place(place, other_place))
        };
        // A word such as `true` may move from one value to another while all stay where they were.
        let wins = |&(place, value): &(usize, usize)| {
            let has_stayed = place == value && self.pairs.len() == self.old.values.len();
            let mut rivals = votes.iter().filter(|(other, _)| are_rivals((place, value), **other));
            rivals.all(|(_, other_count)| has_stayed && votes[&(place, value)] > *other_count)
        };
        let winners: Vec<_> = votes.keys().copied().filter(wins).collect();
        self.chosen.extend(winners.iter().copied());
        let is_undecided = |&(place, value): &(usize, usize)| {
            self.pairs[place].is_some()
                && !winners.iter().any(|(other_place, other_value)| place == *other_place || value == *other_value)
        };
        if votes.keys().any(is_undecided) { Err(Ambiguous) } else { Ok(()) }
    }

    fn match_in_order(&mut self) {
        for (place, value) in self.open_places().into_iter().zip(self.open_values()) {
            let has_same_key = self.outlines.0.key(place) == self.outlines.1.key(value);
            let is_same_kind = pem_label(self.new.value(place)) == pem_label(self.old.value(value));
            if (has_same_key && is_same_kind) || self.has_form(place, value) {
                self.chosen.insert(place, value);
            }
        }
    }

    /// A value that is left over goes to a place that is left over, if neither text has another of its form.
    fn match_by_form(&mut self) -> Result<(), Ambiguous> {
        let used: BTreeSet<_> = self.chosen.values().map(|value| self.old.value(*value)).collect();
        let mut left_over = self.open_values();
        left_over.retain(|value| !used.contains(self.old.value(*value)));
        for place in self.open_places() {
            let is_known = self.pairs[place].is_some_and(|pair| self.known.contains_key(pair));
            let Some(&value) = left_over.iter().find(|value| self.has_form(place, **value)) else { continue };
            if is_known || self.value_of(place).is_some() {
                continue;
            }
            let mut other_places = (0..self.pairs.len()).filter(|other| !self.is_same_place(place, *other));
            let mut other_values = (0..self.old.values.len()).filter(|it| self.old.value(*it) != self.old.value(value));
            if other_places.any(|other| self.has_form(other, value)) || other_values.any(|it| self.has_form(place, it))
            {
                return Err(Ambiguous);
            }
            self.chosen.insert(place, value);
        }
        Ok(())
    }

    /// Whether what generates a place's value could have made an old one.
    fn has_form(&self, place: usize, value: usize) -> bool {
        let (Some(pair), value) = (self.pairs[place], self.old.value(value)) else { return false };
        if pair.is_pem() || pem_label(value).is_some() {
            return pem_label(&pair.first) == pem_label(value);
        }
        if is_salted_hash(&pair.first) {
            return is_salted_hash(value);
        }
        // Quoting and escapes lengthen a value that has punctuation.
        let may_be_escaped = value.contains(['\\', '%', '\'', '"']) && !pair.first.chars().all(is_word);
        [pair.first.len(), pair.second.len()].contains(&value.len())
            || (may_be_escaped && value.len() > pair.second.len())
    }
}

/// The labels that only one of a text's `count` values has, each with that value.
fn sole_owners(outline: &Outline, count: usize, scope: Scope) -> BTreeMap<Label<'_>, usize> {
    let mut owners = BTreeMap::new();
    for index in 0..count {
        for label in outline.labels(index, scope) {
            owners.entry(label).and_modify(|owner| *owner = None).or_insert(Some(index));
        }
    }
    owners.into_iter().filter_map(|(label, owner)| Some((label, owner?))).collect()
}
