//! The resource tree. It is a nested list, which a screen reader and the keyboard can follow; the
//! stylesheet draws the branches.

use std::{cmp::Reverse, collections::HashMap};

use maud::{Markup, html};
use tandem_manifest::ObjectId;
use tandem_review::count;
use tandem_sync::health::Status as Health;
use tenant_model::application::status::{ResourceStatus, SyncStatus};

use super::{
    links::object_link,
    state::{State, icon},
    view::View,
    widgets::long_name,
};
use crate::api::{
    Error,
    summary::Summary,
    tree::{InfoKind, Node, Tree},
};

/// The most branches that are shown under the Application, and under any other object. Those that
/// need attention come first.
const MAX_ROOTS: usize = 200;
const MAX_CHILDREN: usize = 24;

/// A node of the [`Tree`], with its index there.
#[derive(Clone, Copy)]
struct Live<'a> {
    index: usize,
    node: &'a Node,
}

/// An object that is declared, live, or both.
struct Branch<'a> {
    id: ObjectId,
    declared: Option<&'a ResourceStatus>,
    live: Option<Live<'a>>,
}

impl<'a> Branch<'a> {
    /// A live object that is not in the Application's status, such as a hook or a Pod.
    fn undeclared(live: Live<'a>) -> Self {
        Self {
            id: live.node.object.id(),
            declared: None,
            live: Some(live),
        }
    }

    /// Its health and the message: from the live object, or else from the Application's status.
    fn health(&self) -> Option<(Health, &str)> {
        if let Some(health) = self.live.and_then(|live| live.node.health.as_ref()) {
            return Some((health.status, &health.message));
        }
        let health = self.declared?.health.as_ref()?;
        Some((health.status, &health.message))
    }

    fn is_out_of_sync(&self) -> bool {
        self.declared
            .is_some_and(|declared| declared.status == SyncStatus::OutOfSync)
    }

    /// Greater for a branch that needs attention more.
    fn urgency(&self) -> (Option<Health>, bool) {
        let health = self.health().map(|(health, _)| health);
        let unhealthy = health.filter(|health| *health != Health::Healthy);
        (unhealthy, self.is_out_of_sync())
    }

    fn note(&self) -> String {
        if self
            .declared
            .is_some_and(|declared| declared.requires_pruning)
        {
            return "no longer in Git".into();
        }
        let Some(live) = self.live else {
            return String::new();
        };
        let mut parts = Vec::new();
        for item in live.node.info() {
            match item.kind {
                InfoKind::RestartCount => parts.push(format!("↻{}", item.value)),
                _ => parts.push(item.value),
            }
        }
        parts.join(" ")
    }
}

struct Renderer<'a> {
    view: &'a View,
    /// By the index of their owner.
    children: HashMap<usize, Vec<Live<'a>>>,
}

impl Renderer<'_> {
    fn has_children(&self, live: Live) -> bool {
        self.children.contains_key(&live.index)
    }

    /// A Deployment keeps ten empty ReplicaSets, which say nothing about the present.
    fn is_old_replica_set(&self, live: Live) -> bool {
        let object = &live.node.object;
        object.kind() == "ReplicaSet"
            && object.0["spec"]["replicas"] == 0
            && !self.has_children(live)
    }

    fn branches(&self, mut branches: Vec<Branch>, limit: usize) -> Markup {
        let hidden = branches.len().saturating_sub(limit);
        if hidden > 0 {
            branches.sort_by_key(|branch| Reverse(branch.urgency()));
            branches.truncate(limit);
        }
        branches.sort_by_cached_key(|branch| {
            let is_leaf = !branch.live.is_some_and(|live| self.has_children(live));
            (is_leaf, branch.id.kind.clone(), branch.id.name.clone())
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
        let Some(children) = branch.live.and_then(|live| self.children.get(&live.index)) else {
            return Markup::default();
        };
        let branches = children
            .iter()
            .copied()
            .filter(|child| !self.is_old_replica_set(*child))
            .map(Branch::undeclared)
            .collect();
        self.branches(branches, MAX_CHILDREN)
    }

    fn node(&self, branch: &Branch) -> Markup {
        let (health, message) = branch.health().unzip();
        let tooltip = format!("{}\n{}", branch.id, message.unwrap_or_default());
        let class = State::Health(health.unwrap_or(Health::Unknown)).class();
        let page = match branch.live {
            Some(_) => "/resource",
            None => "/diff",
        };
        let target = object_link(&self.view.path(page), &branch.id);
        html! {
            a.node.(class).absent[branch.live.is_none()] href=(target) title=(tooltip.trim_end()) {
                (kind_icon(&branch.id.kind))
                span.label {
                    (long_name(&branch.id.name))
                    small { (branch.id.kind) " " span.note { (branch.note()) } }
                }
                @if branch.is_out_of_sync() { (icon(State::Sync(SyncStatus::OutOfSync))) }
                @if let Some(health) = health { (icon(State::Health(health))) }
            }
        }
    }
}

/// A kind in up to three letters.
fn kind_icon(kind: &str) -> Markup {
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

/// The branches under the Application: the objects in its status, and its other live objects.
fn all_branches(view: &View, nodes: &[Node]) -> Markup {
    let mut children: HashMap<usize, Vec<Live>> = HashMap::new();
    let mut top_level = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        let live = Live { index, node };
        if let Some(parent) = node.parent {
            children.entry(parent).or_default().push(live);
        } else {
            top_level.insert(node.object.id(), live);
        }
    }
    let mut roots = Vec::new();
    for resource in &view.app.status().resources {
        roots.push(Branch {
            id: resource.id.clone(),
            declared: Some(resource),
            live: top_level.remove(&resource.id),
        });
    }
    roots.extend(top_level.into_values().map(Branch::undeclared));
    Renderer { view, children }.branches(roots, MAX_ROOTS)
}

pub fn section(view: &View, live: Result<&Tree, &Error>) -> Markup {
    let status = view.app.status();
    let nodes = live.map_or(&[][..], |tree| &tree.nodes);
    let mut warnings = match live {
        Ok(tree) => tree.warnings.iter().collect(),
        Err(error) => vec![&error.message],
    };
    // The page's header shows the conditions already.
    warnings.retain(|warning| {
        let mut conditions = status.conditions.iter();
        !conditions.any(|condition| condition.message == **warning)
    });
    let total = status.resources.len() + status.resources_omitted.unwrap_or(0);
    let health = State::Health(Summary(&view.app).health());
    html! {
        section #resources.card {
            h2 { "Resources" span.muted.aside { (count(total, "object")) } }
            @for warning in warnings {
                div.padded { p.notice.warn { "Some live objects cannot be read: " (warning) } }
            }
            div #canvas.tree {
                span.node.root.(health.class()) {
                    (kind_icon("Application"))
                    span.label { (long_name(&view.key.name)) small { "Application" } }
                    (icon(health))
                }
                (all_branches(view, nodes))
            }
        }
    }
}
