//! Finds what a live object holds beyond its manifest, and what is to happen to each such field.

use std::collections::BTreeSet;

use serde_json::Value;
use tandem_manifest::Object;

use super::{
    additions::{AdditionRules, Treatment},
    body, is_policy,
    managers::{FieldPath, Identity, ManagedFields},
    path::{Pointer, Token},
    tolerance::is_placeholder,
    value::{extends, is_empty},
};

const ACCOUNT_FIELDS: [&str; 2] = ["serviceAccountName", "serviceAccount"];

/// A field of the live object that the manifest lacks, or that another writer has extended.
#[derive(Debug)]
pub(super) struct Field<'a> {
    pub pointer: Pointer,
    pub path: FieldPath,
    pub treatment: Treatment<'a>,
    /// Only the engine's own applies own it, so an apply that leaves it out removes it.
    pub is_removed_by_apply: bool,
    /// Where the manifest has the empty value, or the atomic list or map, that the writer has
    /// extended.
    pub declared_at: Option<Pointer>,
}

/// What [`find`] found.
#[derive(Debug, Default)]
pub(super) struct Undeclared<'a> {
    /// None lies inside another, except what stays inside a list item that is kept.
    pub fields: Vec<Field<'a>>,
    /// The manifest's list items that have the key of an earlier one, with that key.
    pub repeated: Vec<(Pointer, Identity)>,
    /// The places whose treatment is [`Treatment::Default`]. They count as nobody's.
    pub defaults: Vec<FieldPath>,
}

/// Compares three states: the manifest, the `previous` one that was applied, and the live object
/// with its `ownership`.
pub(super) fn find<'a>(
    rules: &AdditionRules,
    desired: &Object,
    live: &Object,
    previous: Option<&Object>,
    ownership: &ManagedFields<'a>,
    tolerated: &BTreeSet<&[Token]>,
) -> Undeclared<'a> {
    let mut search = Search {
        rules,
        tolerated,
        knows_previous: previous.is_some(),
        found: Undeclared::default(),
    };
    let root = Place {
        pointer: Pointer::default(),
        path: FieldPath::new(),
        live: &live.0,
        declared: Some((Pointer::default(), &desired.0)),
        previous: previous.map(|previous| &previous.0),
        ownership,
    };
    let metadata = root.field("metadata");
    for name in ["labels", "annotations", "finalizers", "ownerReferences"] {
        search.visit_children(&metadata.field(name));
    }
    if is_policy(&desired.id()) {
        // The rest of a policy's body is replaced whole, so nothing need be known about it.
        for webhook in root.field("webhooks").children() {
            if webhook
                .desired()
                .is_some_and(|declared| is_empty(&declared["rules"]))
            {
                search.visit(&webhook);
            }
        }
    } else {
        for (name, _) in body(live) {
            search.visit(&root.field(name));
        }
    }
    search.found
}

/// One place in the live object, with what the manifests and `managedFields` have there.
struct Place<'v, 'a> {
    pointer: Pointer,
    path: FieldPath,
    live: &'v Value,
    /// The manifest's lists can have another order, so it has a pointer of its own.
    declared: Option<(Pointer, &'v Value)>,
    previous: Option<&'v Value>,
    ownership: &'v ManagedFields<'a>,
}

impl<'v> Place<'v, '_> {
    fn desired(&self) -> Option<&'v Value> {
        self.declared.as_ref().map(|(_, value)| *value)
    }

    fn declared_child(&self, token: Token) -> Option<(Pointer, &'v Value)> {
        let (pointer, value) = self.declared.as_ref()?;
        token.get(value).map(|child| (pointer.then(token), child))
    }

    fn field(&self, name: &str) -> Self {
        Self {
            pointer: self.pointer.then(Token::Key(name.into())),
            path: [self.path.as_slice(), &[format!("f:{name}")]].concat(),
            live: &self.live[name],
            declared: self.declared_child(Token::Key(name.into())),
            previous: self.previous.and_then(|previous| previous.get(name)),
            ownership: self.ownership.field(name),
        }
    }

    /// A map's fields, or the items of a list that the server merges item by item.
    fn children(&self) -> Vec<Self> {
        if let Some(fields) = self.live.as_object() {
            return fields.keys().map(|name| self.field(name)).collect();
        }
        let (Some(items), Some(list)) = (self.live.as_array(), self.ownership.list()) else {
            return Vec::new();
        };
        let child = |(index, item): (usize, &'v Value)| {
            let (step, ownership) = list.ownership_of(item);
            let identity = list.identity(item);
            let position = |other: Option<&Value>| identity.position(other?.as_array()?);
            Self {
                pointer: self.pointer.then(Token::Index(index)),
                path: [self.path.as_slice(), &[step.to_owned()]].concat(),
                live: item,
                declared: position(self.desired())
                    .and_then(|index| self.declared_child(Token::Index(index))),
                previous: position(self.previous).and_then(|index| self.previous?.get(index)),
                ownership,
            }
        };
        items.iter().enumerate().map(child).collect()
    }
}

struct Search<'s, 'a> {
    rules: &'s AdditionRules<'s>,
    tolerated: &'s BTreeSet<&'s [Token]>,
    knows_previous: bool,
    found: Undeclared<'a>,
}

impl<'a> Search<'_, 'a> {
    /// Returns whether something here stays for a reason of its own. A default has none: it is
    /// removed with its parent.
    fn visit(&mut self, place: &Place<'_, 'a>) -> bool {
        if self.tolerated.contains(place.pointer.0.as_slice()) {
            return true;
        }
        match place.desired() {
            Some(desired) if place.ownership.is_atomic() => self.find_extension(place, desired),
            Some(desired) => {
                self.find_repeated_keys(place);
                let first_inside = self.found.fields.len();
                self.visit_children(place);
                self.remove_account_alias(place, first_inside);
                // An apply that removes the last field of a map removes the map too, although it is
                // declared.
                if is_empty(desired) {
                    for field in &mut self.found.fields[first_inside..] {
                        field.is_removed_by_apply = false;
                    }
                }
            }
            None if self.was_dropped(place) => {
                self.add_field(place, Treatment::Remove);
                return false;
            }
            None => return self.visit_undeclared(place),
        }
        true
    }

    fn visit_children(&mut self, place: &Place<'_, 'a>) -> bool {
        let mut something_stays = false;
        for child in place.children() {
            something_stays |= self.visit(&child);
        }
        something_stays
    }

    /// Whether Git has stopped declaring this, which also removes whatever others have put inside
    /// it.
    fn was_dropped(&self, place: &Place) -> bool {
        // Git never owned the whole of `data` or `spec` only because it declared some of it.
        let is_top_level_map = place.path.len() == 1 && place.live.is_object();
        if is_top_level_map {
            return false;
        }
        let Some(previous) = place.previous else {
            return false;
        };
        if AdditionRules::is_tracking_label(&place.path, &place.ownership.writers) {
            return false;
        }
        // A value that somebody else has filled in was never Git's.
        let was_left_to_others = is_empty(previous)
            || is_placeholder(previous)
            || self.rules.is_secret_data(&place.path);
        previous == place.live || !was_left_to_others
    }

    fn visit_undeclared(&mut self, place: &Place<'_, 'a>) -> bool {
        let mut treatment = self.rules.treatment(&place.path, &place.ownership.writers);
        if treatment == Some(Treatment::Default) {
            treatment = None;
            self.found.defaults.push(place.path.clone());
        }
        let first_inside = self.found.fields.len();
        let has_parts =
            !place.ownership.is_atomic() && (place.live.is_object() || place.live.is_array());
        let something_stays = if has_parts {
            self.visit_children(place)
        } else {
            self.holds_tolerated(place)
        };
        let inside = &self.found.fields[first_inside..];
        let is_item = matches!(place.pointer.0.last(), Some(Token::Index(_)));
        // Half of a list item is of no use.
        let loses_its_key = inside
            .iter()
            .any(|field| field.treatment == Treatment::Remove && is_key_of(field, place));
        let loses_a_part = inside
            .iter()
            .any(|field| field.treatment == Treatment::Remove);
        // An apply owns a struct's fields and not the struct, which would stay behind with its
        // defaults.
        let is_left_empty =
            loses_a_part && !something_stays && place.live.is_object() && place.path.len() > 1;
        let whole = match treatment {
            _ if loses_its_key => Treatment::Remove,
            Some(Treatment::Remove) if !something_stays => Treatment::Remove,
            None if is_left_empty => Treatment::Remove,
            Some(treatment) if treatment != Treatment::Remove && !has_parts => treatment,
            Some(treatment @ (Treatment::Keep(_) | Treatment::System))
                if is_item && !loses_a_part =>
            {
                treatment
            }
            // The map or list itself is no addition: it is there for what it holds.
            _ => return something_stays,
        };
        let mut inside = self.found.fields.split_off(first_inside);
        inside.retain(|field| whole != Treatment::Remove && field.treatment == Treatment::Adopted);
        self.found.fields.extend(inside);
        self.add_field(place, whole);
        whole != Treatment::Remove
    }

    /// The server copies a Pod's account between its two names, so removing it under one would
    /// bring it back.
    fn remove_account_alias(&mut self, pod: &Place<'_, 'a>, first_inside: usize) {
        if pod.live.get(ACCOUNT_FIELDS[0]).is_none() || pod.live.get("containers").is_none() {
            return;
        }
        let names = ACCOUNT_FIELDS.map(|name| pod.field(name));
        let is_a_name = |field: &Field| names.iter().any(|name| name.pointer == field.pointer);
        let is_removed = self.found.fields[first_inside..]
            .iter()
            .any(|field| is_a_name(field) && field.treatment == Treatment::Remove);
        let may_be_removed = |name: &Place| name.declared.is_none() && !self.holds_tolerated(name);
        if is_removed && names.iter().all(may_be_removed) {
            self.found.fields.retain(|field| !is_a_name(field));
            for name in &names {
                self.add_field(name, Treatment::Remove);
            }
        }
    }

    fn holds_tolerated(&self, place: &Place) -> bool {
        let here = place.pointer.0.as_slice();
        self.tolerated
            .range(here..)
            .next()
            .is_some_and(|next| next.starts_with(here))
    }

    /// The server does not record who wrote which part of an atomic value. It counts as extended if
    /// a controller has written it last and all that Git declares is still in it. A commit that
    /// changes it replaces it whole.
    fn find_extension(&mut self, place: &Place<'_, 'a>, desired: &Value) {
        let is_secret = self.rules.is_secret_data(&place.path);
        let is_left_to_others = if is_secret {
            desired == ""
        } else {
            is_empty(desired)
        };
        let is_as_before = match place.previous {
            Some(previous) => previous == desired,
            None => is_left_to_others && (is_secret || !self.knows_previous),
        };
        let is_extended = desired != place.live
            && ((is_secret && is_left_to_others) || extends(place.live, desired));
        if !is_as_before || !is_extended {
            return;
        }
        let treatment = match self.rules.treatment(&place.path, &place.ownership.writers) {
            Some(treatment @ (Treatment::Keep(_) | Treatment::System | Treatment::Report(_))) => {
                treatment
            }
            Some(Treatment::Adopted) if is_secret => Treatment::Adopted,
            _ => return,
        };
        self.add_field(place, treatment);
    }

    fn find_repeated_keys(&mut self, place: &Place) {
        let (Some((pointer, Value::Array(declared))), Some(list)) =
            (&place.declared, place.ownership.list())
        else {
            return;
        };
        let mut identities = Vec::new();
        for identity in place
            .live
            .as_array()
            .into_iter()
            .flatten()
            .map(|item| list.identity(item))
        {
            if !identities.contains(&identity) {
                let later = identity.find_in(declared).into_iter().skip(1);
                self.found.repeated.extend(
                    later.map(|index| (pointer.then(Token::Index(index)), identity.clone())),
                );
                identities.push(identity);
            }
        }
    }

    fn add_field(&mut self, place: &Place<'_, 'a>, treatment: Treatment<'a>) {
        let is_own = place
            .ownership
            .all_writers(&|writer| self.rules.is_own_apply(writer));
        self.found.fields.push(Field {
            pointer: place.pointer.clone(),
            path: place.path.clone(),
            treatment,
            is_removed_by_apply: is_own && place.ownership.is_owned(),
            declared_at: place.declared.as_ref().map(|(pointer, _)| pointer.clone()),
        });
    }
}

/// Whether `item` is a list item, and the field is one of its keys.
fn is_key_of(field: &Field, item: &Place) -> bool {
    let Some([name]) = field.path.strip_prefix(item.path.as_slice()) else {
        return false;
    };
    match item.path.last().and_then(|step| Identity::parse(step)) {
        Some(Identity::Keys(keys)) => keys.contains_key(name.trim_start_matches("f:")),
        _ => false,
    }
}
