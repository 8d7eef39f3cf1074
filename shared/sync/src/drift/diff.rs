//! A three-way diff of a manifest, the manifest that was applied before it and the live object:
//! what to send, and whether anything need be sent.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tandem_manifest::{
    Digest, Object,
    ownership::{ENGINE_LABEL, Engine},
};

use super::{
    FieldReport, Tolerance,
    additions::{AdditionRules, Adoption, Treatment, as_default},
    body, is_body, is_policy,
    managers::{FieldPath, ManagedFields},
    merge,
    path::{Pointer, Token, same_item},
    tolerance::{REPLICAS, Tolerated, Transfer},
    undeclared::{self, Field, Undeclared},
    value::is_empty,
};

const MAPS: [&str; 2] = ["labels", "annotations"];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// All that the engine knows about one object, besides its live state.
#[derive(Clone, Copy)]
pub(crate) struct DiffInput<'a> {
    pub engine: Engine,
    /// The manifest.
    pub desired: &'a Object,
    /// The manifest that was applied before it, by this engine or by another tool.
    pub previous: Option<&'a Object>,
    pub adoption: Adoption<'a>,
    pub tolerance: &'a Tolerance,
    /// An autoscaler names the object.
    pub is_autoscaled: bool,
    /// The manifest's generated values, as JSON pointers.
    pub generated: &'a [String],
    /// What the users' rules tolerate stays even when Git changes it.
    pub never_overwrites_tolerated: bool,
}

/// Each field of a live object, sorted into declared, tolerated, kept and to be removed.
pub(crate) struct ThreeWayDiff<'a> {
    desired: &'a Object,
    live: &'a Object,
    ownership: ManagedFields<'a>,
    tolerated: Vec<Tolerated>,
    undeclared: Undeclared<'a>,
}

impl<'a> ThreeWayDiff<'a> {
    pub fn new(input: DiffInput<'a>, live: &'a Object) -> Self {
        let DiffInput {
            engine,
            desired,
            previous,
            adoption,
            tolerance,
            ..
        } = input;
        let rules = AdditionRules::new(engine, desired, tolerance.policy(), adoption);
        let ownership = ManagedFields::of(live);
        let mut tolerated = tolerance.places(&input, live);
        let places = tolerated
            .iter()
            .map(|place| place.pointer.0.as_slice())
            .collect();
        let undeclared = undeclared::find(&rules, desired, live, previous, &ownership, &places);
        // What is tolerated is removed with its parent.
        let removed = undeclared
            .fields
            .iter()
            .filter(|field| field.treatment == Treatment::Remove);
        let removed: BTreeSet<_> = removed.map(|field| field.pointer.0.as_slice()).collect();
        tolerated.retain(|place| !place.pointer.is_within_any(&removed));
        Self {
            desired,
            live,
            ownership,
            tolerated,
            undeclared,
        }
    }

    /// What stays because it was there when the object was adopted, or is a default that the server
    /// attributes to the engine.
    pub fn adopted(&self) -> Vec<FieldPath> {
        let adopted = self
            .undeclared
            .fields
            .iter()
            .filter(|field| field.treatment == Treatment::Adopted);
        adopted
            .map(|field| field.path.clone())
            .chain(self.undeclared.defaults.iter().map(|path| as_default(path)))
            .collect()
    }

    /// What users should be told about an object that is in this state.
    pub fn field_report(&self) -> FieldReport {
        FieldReport::of(&self.undeclared)
    }

    /// Whether a server-side apply would remove all that is to be removed, and nothing else.
    pub fn apply_suffices(&self) -> bool {
        self.removed().all(|field| field.is_removed_by_apply)
            && !self
                .kept()
                .any(|field| field.is_removed_by_apply && field.declared_at.is_none())
            && self.undeclared.repeated.is_empty()
    }

    /// Stays the same while others change only what is tolerated or kept, metadata, or the number
    /// of replicas.
    pub fn enforced_digest(&self) -> Digest {
        let mut rest = self.live.clone();
        let mut left_out = BTreeSet::from([replicas()]);
        left_out.extend(self.tolerated.iter().map(|place| place.pointer.clone()));
        for field in self.kept() {
            let declared = field
                .declared_at
                .as_ref()
                .and_then(|pointer| pointer.get(&self.desired.0));
            match declared.filter(|declared| !is_empty(declared)) {
                Some(declared) => field.pointer.set(&mut rest.0, declared.clone()),
                None => {
                    left_out.insert(field.pointer.clone());
                }
            }
        }
        remove_all(&mut rest, &left_out);
        if !is_policy(&self.desired.id()) {
            remove_undeclared_empties(&mut rest.0, &self.desired.0, &self.ownership);
        } else if self.desired.0.get("webhooks").is_some() {
            // An empty selector equals none here, so there is no need to stop at atomic values.
            remove_undeclared_empties(&mut rest.0, &self.desired.0, &ManagedFields::default());
        }
        // What is to be removed counts even if it holds nothing but empty maps.
        let in_body = self.removed().filter(|field| field.path[0] != "f:metadata");
        let removed: BTreeSet<_> = in_body.map(|field| &field.path).collect();
        if removed.is_empty() {
            Digest::of(&body(&rest))
        } else {
            Digest::of(&(body(&rest), removed))
        }
    }

    /// Whether all that [`ThreeWayDiff::enforced_digest`] leaves out is as it should be.
    pub fn metadata_and_replicas_match(&self) -> bool {
        let expected = self.with_live_values(|_| true);
        let has_declared_entries = MAPS.iter().all(|map| {
            let mut declared = expected.0["metadata"][map]
                .as_object()
                .into_iter()
                .flatten();
            declared.all(|(key, value)| self.live.0["metadata"][map][key] == *value)
        });
        let is_in_map = |field: &Field| {
            MAPS.iter().any(|map| {
                field
                    .path
                    .starts_with(&["f:metadata".into(), format!("f:{map}")])
            })
        };
        let has_right_replicas = expected
            .0
            .pointer(REPLICAS)
            .is_none_or(|count| self.live.0.pointer(REPLICAS) == Some(count));
        has_declared_entries
            && has_right_replicas
            && !self
                .removed()
                .any(|field| is_in_map(field) || field.pointer == replicas())
    }

    /// Whether a write would change the number of replicas.
    pub fn changes_replicas(&self) -> bool {
        let Some(live) = self.live.0.pointer(REPLICAS) else {
            return false;
        };
        let is_tolerated = self
            .tolerated
            .iter()
            .any(|place| replicas().is_within(&place.pointer));
        match self.desired.0.pointer(REPLICAS) {
            Some(declared) => declared != live && !is_tolerated,
            None => self.removed().any(|field| field.pointer == replicas()),
        }
    }

    /// A field that the manifest changes and the server would silently leave as it is.
    pub fn ignored_change(&self) -> Option<&'static str> {
        let is_headless = |object: &Object| {
            object.text("/spec/clusterIP") == "None" || object.text("/spec/clusterIPs/0") == "None"
        };
        let stays_headless = self.desired.id().kind_key() == ("", "Service")
            && is_headless(self.live)
            && self.desired.text("/spec/type") != "ExternalName"
            && !is_headless(&self.with_live_values(|place| place.is_by_user_rule));
        if stays_headless {
            Some("spec.clusterIP")
        } else {
            None
        }
    }

    /// The body of an apply that fails if the live object has changed since it was read.
    pub fn apply_body(&self) -> Object {
        let mut object = self.with_live_values(|place| place.transfer != Transfer::Unneeded);
        object.metadata_mut().insert(
            "resourceVersion".into(),
            self.live.resource_version().into(),
        );
        object
    }

    /// The body of a PUT, under the same condition: the live object, less what is to be removed,
    /// with the manifest merged into it.
    pub fn merged(&self) -> Object {
        let mut object = self.live.clone();
        remove_all(
            &mut object,
            &self.removed().map(|field| field.pointer.clone()).collect(),
        );
        merge::overlay(&mut object.0, &self.apply_body().0, &self.ownership);
        object
    }

    /// The same with a body made of the manifest and of what is tolerated or kept, whatever
    /// `managedFields` says of the rest.
    pub fn replacement(&self) -> Object {
        let mut declared = self.with_live_values(|_| true);
        for field in self.kept().filter(|field| field.declared_at.is_none()) {
            field.pointer.copy(&self.live.0, &mut declared.0);
        }
        let mut object = self.merged();
        if let Some(fields) = object.0.as_object_mut() {
            fields.retain(|field, _| !is_body(self.live, field));
            fields.extend(
                body(&declared)
                    .into_iter()
                    .map(|(field, value)| (field.clone(), value.clone())),
            );
        }
        object
    }

    fn removed(&self) -> impl Iterator<Item = &Field<'a>> {
        self.undeclared
            .fields
            .iter()
            .filter(|field| field.treatment == Treatment::Remove)
    }

    /// What others have written and may go on changing.
    fn kept(&self) -> impl Iterator<Item = &Field<'a>> {
        self.undeclared
            .fields
            .iter()
            .filter(|field| !matches!(field.treatment, Treatment::Remove | Treatment::Ignore))
    }

    /// The manifest with the live state of what others have extended, and of the `wanted` tolerated
    /// places.
    fn with_live_values(&self, wanted: impl Fn(&Tolerated) -> bool) -> Object {
        let mut object = self.desired.clone();
        for field in self.kept() {
            if let (Some(declared_at), Some(live)) =
                (&field.declared_at, field.pointer.get(&self.live.0))
            {
                declared_at.set(&mut object.0, live.clone());
            }
        }
        for place in self.tolerated.iter().filter(|place| wanted(place)) {
            match place.transfer {
                Transfer::Append => place.pointer.append(&self.live.0, &mut object.0),
                Transfer::Overwrite | Transfer::Unneeded => {
                    place.pointer.copy(&self.live.0, &mut object.0)
                }
            }
        }
        object
    }
}

fn replicas() -> Pointer {
    Pointer(vec![
        Token::Key("spec".into()),
        Token::Key("replicas".into()),
    ])
}

fn remove_all(object: &mut Object, places: &BTreeSet<Pointer>) {
    for pointer in places.iter().rev() {
        pointer.remove_from(&mut object.0);
    }
}

/// An addition brings the maps and lists that hold it, and they are no more of a change than it is.
/// Inside an atomic value nothing shows who has added one.
fn remove_undeclared_empties(live: &mut Value, desired: &Value, ownership: &ManagedFields) {
    match (live, ownership.list()) {
        _ if ownership.is_atomic() && !is_empty(desired) => {}
        (Value::Object(fields), _) => fields.retain(|name, value| {
            remove_undeclared_empties(value, &desired[name], ownership.field(name));
            !is_empty(value) || desired.get(name).is_some()
        }),
        (Value::Array(items), list) => {
            let declared = desired.as_array().map(Vec::as_slice).unwrap_or_default();
            for (index, item) in items.iter_mut().enumerate() {
                if let Some(found) = same_item(item, index, declared) {
                    let ownership = list
                        .as_ref()
                        .map_or(ownership, |list| list.ownership_of(item).1);
                    remove_undeclared_empties(item, &declared[found], ownership);
                }
            }
        }
        _ => {}
    }
}

/// The manifest that kubectl or Argo CD last applied to an object that neither engine manages. A
/// Secret's keys are left out, so that adopting one removes none.
pub(crate) fn applied_by_others(live: &Object) -> Option<Object> {
    if live.label(ENGINE_LABEL).is_some() {
        return None;
    }
    let mut manifest: Object = serde_json::from_str(live.annotation(LAST_APPLIED)?).ok()?;
    let fields = manifest.0.as_object_mut()?;
    if live.id().is_secret() {
        fields.insert("data".into(), json!({}));
    }
    Some(super::without_nulls(manifest))
}
