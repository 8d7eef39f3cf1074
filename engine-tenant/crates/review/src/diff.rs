//! What the tenant engine would do if one expansion followed another. Everything here is pure.

use std::collections::{BTreeMap, BTreeSet};

use tandem_manifest::{ObjectId, Problem};
use tandem_review::{Action, Change, Changes, Finding, Findings, Place, Severity};
use tenant_appset::{Removal, Turn};
use tenant_model::{
    application::status::SyncPhase,
    rules::{admit::Declared, directives::Role},
};

use crate::{
    app::App,
    expansion::{Expansion, is_unread},
    fate::{Fate, Staying, fates},
};

const HELD: &str =
    "its set would lose over half of its Applications, until `engine-tenant appset approve`";

/// A server and an identity. Hooks may share those, so theirs also has the Application and the
/// hook's rank there.
type Key<'a> = (&'a str, &'a ObjectId, Option<(&'a str, usize)>);

type Objects<'a> = BTreeMap<Key<'a>, (&'a App, &'a Declared)>;

/// An object that moves from one Application to another stays the same object.
fn objects(expansion: &Expansion) -> Objects<'_> {
    let mut objects = BTreeMap::new();
    for app in expansion.apps.values() {
        let Some((footing, declaration)) = app.footing.as_ref().zip(app.declaration.as_ref())
        else {
            continue;
        };
        for namesakes in declaration
            .items
            .chunk_by(|a, b| a.target.id == b.target.id)
        {
            for (rank, item) in namesakes.iter().enumerate() {
                let hook = item.is_hook().then(|| (app.owner.name(), rank));
                objects
                    .entry((&*footing.cluster.server, &item.target.id, hook))
                    .or_insert((app, item));
            }
        }
    }
    objects
}

/// What a broken Application or set has, or would have, is unknown and never counted as deleted.
pub fn changes(base: &Expansion, head: &Expansion) -> Changes {
    let then = objects(base);
    let now = objects(head);
    let mut changes = Changes::default();
    let mut synced = BTreeSet::new();
    for (key, &(app, item)) in &now {
        let old = then.get(key).map(|(_, old)| &old.target);
        if old.is_none_or(|old| !old.is_same_as(&item.target)) {
            let action = if old.is_some() {
                Action::Update
            } else {
                Action::Create
            };
            let reason = match (head.turn(app), head.automation(app)) {
                _ if old.is_none() && is_unknown(app, base) => {
                    "it may exist, since the base does not render".into()
                }
                _ if item.is_hook() => "a hook, which runs at the next sync".into(),
                (Some(Turn::Step(index)), _) => {
                    format!("in step {} of its set's rollout", index + 1)
                }
                (Some(Turn::Unselected), _) => {
                    "at the next manual sync, since no step of its set's rollout selects it".into()
                }
                (None, Some(_)) => String::new(),
                (None, None) => "at the next manual sync".into(),
            };
            synced.extend((!item.is_hook()).then(|| app.id()));
            let before = old.map(|old| old.object());
            let after = Some(item.target.object());
            changes.add(Change {
                before,
                after,
                ..change(app, item, action, &reason)
            });
        }
    }
    let outcomes = Outcomes {
        removals: removals(base, head),
        dropped: dropped(&then, &now, head),
    };
    for Dropped { app, item, fate } in &outcomes.dropped {
        let (action, reason) = match (fate, reprieve(app, base, head, &outcomes)) {
            (_, Some((Action::Release, _))) => continue,
            ((Action::Delete, _), Some(held)) => held,
            (fate, _) => fate.clone(),
        };
        synced.extend((action == Action::Delete).then(|| app.id()));
        let before = (action != Action::Release).then(|| item.target.object());
        changes.add(Change {
            before,
            ..change(app, item, action, &reason)
        });
    }
    for (key, &(app, item)) in now
        .iter()
        .filter(|(_, (app, item))| runs_at_each_sync(item) && synced.contains(&app.id()))
    {
        if then
            .get(key)
            .is_some_and(|(_, old)| old.target.is_same_as(&item.target))
        {
            changes.add(change(
                app,
                item,
                Action::Create,
                "an unchanged hook, which runs again",
            ));
        }
    }
    set_changes(base, head, &outcomes, &mut changes);
    changes
}

/// What becomes of all that the head no longer has.
struct Outcomes<'a> {
    /// Of the sets' Applications.
    removals: BTreeMap<ObjectId, Removal>,
    dropped: Vec<Dropped<'a>>,
}

/// An object that nothing declares any more.
struct Dropped<'a> {
    app: &'a App,
    item: &'a Declared,
    /// If its Application is synced or deleted.
    fate: Fate,
}

/// A Namespace or CRD also stays for what other Applications drop and do not delete, so their
/// Applications are judged last.
fn dropped<'a>(then: &Objects<'a>, now: &Objects<'a>, head: &Expansion) -> Vec<Dropped<'a>> {
    let mut by_app = BTreeMap::<_, (&App, Vec<&Declared>)>::new();
    for (key @ (server, ..), &(app, item)) in then {
        if !now.contains_key(key) && !is_unknown(app, head) {
            by_app
                .entry((*server, app.id()))
                .or_insert((app, Vec::new()))
                .1
                .push(item);
        }
    }
    let mut staying = BTreeMap::<_, Vec<Staying>>::new();
    for ((server, ..), &(app, item)) in now {
        staying
            .entry(*server)
            .or_default()
            .push((app, &item.target));
    }
    for app in head.apps.values() {
        let Some((footing, declaration)) = app.footing.as_ref().zip(app.declaration.as_ref())
        else {
            continue;
        };
        let excluded = declaration.excluded().map(|item| (app, &item.target));
        staying
            .entry(&*footing.cluster.server)
            .or_default()
            .extend(excluded);
    }
    let mut all = Vec::new();
    let (with_containers, plain): (Vec<_>, Vec<_>) =
        by_app.into_iter().partition(|(_, (_, items))| {
            items
                .iter()
                .any(|item| item.target.id.is_namespace_or_crd())
        });
    for ((server, _), (app, items)) in plain.into_iter().chain(with_containers) {
        let staying = staying.entry(server).or_default();
        for (item, fate) in items.iter().zip(fates(app, &items, staying, head)) {
            staying.extend(
                (fate.0 != Action::Delete && !item.is_hook()).then_some((app, &item.target)),
            );
            all.push(Dropped { app, item, fate });
        }
    }
    all
}

/// Why an Application that nothing calls for any more stays, for good or for now: its parent or set
/// leaves it, or leaves something that it stems from.
fn reprieve(app: &App, base: &Expansion, head: &Expansion, outcomes: &Outcomes) -> Option<Fate> {
    let line = [app.entry.lineage.as_slice(), &[app.id()]].concat();
    let cut = line
        .array_windows()
        .filter(|[_, child]| !head.apps.contains_key(child) && !head.sets.contains_key(child));
    let reprieves = cut.filter_map(|[parent, child]| {
        match (base.apps.get(parent), outcomes.removals.get(child)) {
            (Some(parent), _) => {
                match outcomes
                    .dropped
                    .iter()
                    .find(|it| it.app.id() == parent.id() && it.item.target.id == *child)?
                    .fate
                    .0
                {
                    Action::Release => Some((
                        Action::Release,
                        "a parent Application leaves what it stems from",
                    )),
                    Action::Hold => Some((
                        Action::Hold,
                        "until a parent Application deletes what it stems from",
                    )),
                    _ => None,
                }
            }
            (None, Some(Removal::Keep)) => {
                Some((Action::Release, "its set's policy deletes nothing"))
            }
            (None, Some(Removal::Hold)) => Some((Action::Hold, HELD)),
            (None, Some(Removal::Delete) | None) => None,
        }
    });
    reprieves
        .min_by_key(|(action, _)| *action != Action::Release)
        .map(|(action, reason)| (action, reason.into()))
}

fn runs_at_each_sync(item: &Declared) -> bool {
    let is_due = |phase: &SyncPhase| {
        matches!(
            phase,
            SyncPhase::PreSync | SyncPhase::Sync | SyncPhase::PostSync
        )
    };
    matches!(&item.directives.role, Role::Hook(phases, _) if phases.iter().any(is_due))
}

/// What each set does with those of its Applications that nothing calls for any more.
fn removals(base: &Expansion, head: &Expansion) -> BTreeMap<ObjectId, Removal> {
    let mut removals = BTreeMap::new();
    for (id, then) in base
        .sets
        .iter()
        .filter(|(id, _)| !head.incomplete.contains(id))
    {
        let before = &then.generation;
        let now = head.sets.get(id);
        let removal = match now
            .unwrap_or(then)
            .set
            .removal(before, now.map(|now| &now.generation))
        {
            // One team's share of a set does not tell how much of the whole goes.
            Removal::Hold if then.is_partial => Removal::Delete,
            removal => removal,
        };
        let gone = before
            .applications
            .iter()
            .map(|app| app.id())
            .filter(|app| !head.apps.contains_key(app));
        removals.extend(gone.map(|app| (app, removal)));
    }
    removals
}

fn is_unknown(app: &App, other: &Expansion) -> bool {
    let is_absent = !other.apps.contains_key(&app.id());
    other.incomplete.contains(&app.id())
        || (is_absent
            && app
                .entry
                .lineage
                .iter()
                .any(|id| other.incomplete.contains(id)))
}

fn change(app: &App, item: &Declared, action: Action, reason: &str) -> Change {
    let id = item.target.id.clone();
    let origin = Some(item.target.origin.clone());
    Change {
        action,
        reason: reason.into(),
        id,
        origin,
        place: app.place(),
        before: None,
        after: None,
    }
}

/// The Applications that sets generate are in no repository, so no other diff shows them.
fn set_changes(base: &Expansion, head: &Expansion, outcomes: &Outcomes, changes: &mut Changes) {
    let generated = |app: &&App| {
        app.entry
            .lineage
            .last()
            .is_some_and(|parent| parent.kind == "ApplicationSet")
    };
    for id in base
        .apps
        .keys()
        .chain(head.apps.keys())
        .collect::<BTreeSet<_>>()
    {
        let old = base.apps.get(id).filter(generated);
        let new = head.apps.get(id).filter(generated);
        let object = |app: Option<&App>| app.map(|app| app.entry.manifest.object.clone());
        let before = object(old);
        let after = object(new);
        let (app, action, reason) = match (old, new, outcomes.removals.get(id)) {
            (Some(_), Some(new), _) if before != after => (new, Action::Update, String::new()),
            (None, Some(new), _) => (new, Action::Create, String::new()),
            (Some(old), None, _) if is_unknown(old, head) => continue,
            (Some(old), None, Some(_)) => {
                let (action, reason) =
                    reprieve(old, base, head, outcomes).unwrap_or((Action::Delete, String::new()));
                (old, action, reason)
            }
            _ => continue,
        };
        let before = before.filter(|_| action != Action::Release);
        let id = id.clone();
        let origin = Some(app.entry.manifest.origin.clone());
        changes.add(Change {
            action,
            reason,
            id,
            origin,
            place: Place::default(),
            before,
            after,
        });
    }
}

/// The findings that the change brings. An error that the base has too is kept as a warning, since
/// its Application cannot be compared.
pub fn findings(base: &Expansion, head: &Expansion) -> Findings {
    let gist = |Finding { problem, place, .. }: &Finding| {
        let file = problem.origin.as_ref().map(|origin| origin.file.clone());
        (
            Problem {
                origin: None,
                ..problem.clone()
            },
            file.filter(|_| problem.object.is_none()),
            place.clone(),
        )
    };
    let known: BTreeSet<_> = base.all_findings().map(gist).collect();
    let mut findings = Findings::default();
    findings.extend(head.all_findings().cloned().filter_map(|mut finding| {
        if !known.contains(&gist(&finding)) || is_unread(&finding.problem) {
            return Some(finding);
        }
        finding.problem.message += " (as in the base)";
        (finding.severity == Severity::Error).then_some(Finding {
            severity: Severity::Warning,
            ..finding
        })
    }));
    findings
}
