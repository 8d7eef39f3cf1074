//! The resource tree. It is a nested list, which a screen reader and the keyboard can follow; the
//! stylesheet draws the branches.

use std::{cmp::Reverse, collections::HashMap};

use maud::{Markup, html};
use tandem_manifest::ObjectId;
use tandem_review::count;
use tandem_sync::health::Status as Health;
use tenant_model::application::status::{ResourceStatus, SyncStatus};

use super::{
    app::View,
    layout::{link, long_name},
    state::{State, sign},
};
use crate::api::{
    Error,
    summary::Summary,
    tree::{Node, RESTART_COUNT, Tree},
};

/// Branches drawn from the Application, and from any other object. Those that need attention come
/// first.
const ROOTS: usize = 200;
const CHILDREN: usize = 24;

/// The query that picks one object.
pub fn pick(path: &str, id: &ObjectId) -> String {
    link(
        path,
        &[
            ("group", &id.group),
            ("kind", &id.kind),
            ("namespace", &id.namespace),
            ("resourceName", &id.name),
        ],
    )
}

/// An object that is declared, live, or both.
struct Branch<'a> {
    id: ObjectId,
    declared: Option<&'a ResourceStatus>,
    live: Option<(usize, &'a Node)>,
}

impl Branch<'_> {
    fn health(&self) -> Option<(Health, &str)> {
        let live = self
            .live
            .and_then(|(_, node)| node.health.as_ref())
            .map(|it| (it.status, &*it.message));
        live.or(self
            .declared
            .and_then(|declared| declared.health.as_ref())
            .map(|it| (it.status, &*it.message)))
    }

    fn is_out_of_sync(&self) -> bool {
        self.declared
            .is_some_and(|declared| declared.status == SyncStatus::OutOfSync)
    }

    fn note(&self) -> String {
        match (self.declared, self.live) {
            (Some(declared), _) if declared.requires_pruning => "no longer in Git".into(),
            (_, Some((_, node))) => {
                let short = |(name, value): (&str, String)| {
                    if name == RESTART_COUNT {
                        format!("↻{value}")
                    } else {
                        value
                    }
                };
                node.info()
                    .into_iter()
                    .map(short)
                    .collect::<Vec<_>>()
                    .join(" ")
            }
            _ => String::new(),
        }
    }
}

struct Picture<'a> {
    view: &'a View,
    children: HashMap<usize, Vec<(usize, &'a Node)>>,
}

impl Picture<'_> {
    fn branches(&self, mut branches: Vec<Branch>, limit: usize) -> Markup {
        let has_children = |branch: &Branch| {
            branch
                .live
                .is_some_and(|(index, _)| self.children.contains_key(&index))
        };
        let trouble = |branch: &Branch| {
            branch
                .health()
                .map(|(status, _)| status)
                .filter(|status| *status != Health::Healthy)
        };
        if branches.len() > limit {
            branches.sort_by_key(|branch| Reverse((trouble(branch), branch.is_out_of_sync())));
        }
        let hidden = branches.drain(limit.min(branches.len())..).count();
        branches.sort_by_cached_key(|branch| {
            (
                !has_children(branch),
                branch.id.kind.clone(),
                branch.id.name.clone(),
            )
        });
        html! {
            @if !branches.is_empty() {
                ul {
                    @for branch in &branches { li { (self.node(branch)) (self.below(branch)) } }
                    @if hidden > 0 { li { span.node.more { "and " (hidden) " more" } } }
                }
            }
        }
    }

    fn below(&self, branch: &Branch) -> Markup {
        let children = branch
            .live
            .and_then(|(index, _)| self.children.get(&index))
            .into_iter()
            .flatten();
        // A Deployment keeps ten empty ReplicaSets, which say nothing about the present.
        let is_retired = |index, node: &Node| {
            node.object.kind() == "ReplicaSet"
                && node.object.0["spec"]["replicas"] == 0
                && !self.children.contains_key(index)
        };
        let current = children.filter(|(index, node)| !is_retired(index, node));
        self.branches(
            current
                .map(|&live| Branch {
                    id: live.1.object.id(),
                    declared: None,
                    live: Some(live),
                })
                .collect(),
            CHILDREN,
        )
    }

    fn node(&self, branch: &Branch) -> Markup {
        let (health, message) = branch.health().unzip();
        let message = message.unwrap_or_default();
        let class = State::Health(health.unwrap_or(Health::Unknown)).class();
        let target = pick(
            &self.view.path(if branch.live.is_some() {
                "/resource"
            } else {
                "/diff"
            }),
            &branch.id,
        );
        html! {
            a.node.(class).absent[branch.live.is_none()] href=(target) title=(format!("{}\n{message}", branch.id).trim_end()) {
                (emblem(&branch.id.kind))
                span.label { (long_name(&branch.id.name)) small { (branch.id.kind) " " span.note { (branch.note()) } } }
                @if branch.is_out_of_sync() { (sign(State::Sync(SyncStatus::OutOfSync))) }
                @if let Some(health) = health { (sign(State::Health(health))) }
            }
        }
    }
}

/// A kind in up to three letters.
fn emblem(kind: &str) -> Markup {
    let capitals: String = kind
        .chars()
        .filter(char::is_ascii_uppercase)
        .take(3)
        .collect();
    let letters = match kind {
        "Service" => "svc".into(),
        _ if capitals.len() > 1 => capitals,
        _ => kind.chars().take(3).collect(),
    };
    html! { span.emblem aria-hidden="true" { (letters) } }
}

pub fn section(view: &View, live: Result<&Tree, &Error>) -> Markup {
    let nodes = live.map_or(&[][..], |tree| &tree.nodes);
    let mut picture = Picture {
        view,
        children: HashMap::new(),
    };
    let mut tops = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        match node.parent {
            Some(parent) => picture
                .children
                .entry(parent)
                .or_default()
                .push((index, node)),
            None => drop(tops.insert(node.object.id(), (index, node))),
        }
    }
    let declared = view.app.status().resources.iter();
    let mut roots: Vec<_> = declared
        .map(|it| Branch {
            id: it.id.clone(),
            declared: Some(it),
            live: tops.remove(&it.id),
        })
        .collect();
    roots.extend(tops.into_iter().map(|(id, live)| Branch {
        id,
        declared: None,
        live: Some(live),
    }));
    let faults = live.map_or_else(
        |error| vec![&error.message],
        |tree| tree.faults.iter().collect(),
    );
    let is_told = |fault: &&String| {
        view.app
            .status()
            .conditions
            .iter()
            .any(|condition| condition.message == **fault)
    };
    let total =
        view.app.status().resources.len() + view.app.status().resources_omitted.unwrap_or(0);
    let health = State::Health(Summary(&view.app).health());
    html! {
        section #resources.card {
            h2 { "Resources" span.muted.aside { (count(total, "object")) } }
            @for fault in faults.into_iter().filter(|fault| !is_told(fault)) { div.padded { p.notice.warn { "Some live objects cannot be read: " (fault) } } }
            div #canvas.tree {
                span.node.root.(health.class()) {
                    (emblem("Application")) span.label { (long_name(&view.key.name)) small { "Application" } } (sign(health))
                }
                (picture.branches(roots, ROOTS))
            }
        }
    }
}
