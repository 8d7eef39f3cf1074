//! Small clusters for the planner's tests.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tandem_manifest::{Object, ObjectId, Owner};

use crate::{Batch, Entry, Node, Policy, Request, Role, Verdict, World, plan};

pub fn us() -> Owner {
    Owner::App("us".into())
}

pub fn them() -> Owner {
    Owner::App("them".into())
}

/// An object with no ownership markers, whose UID is its name. If its kind is namespaced, it is in
/// `shop`.
pub fn object(kind: &str, name: &str) -> Object {
    let (api_version, namespace) = match kind {
        "Namespace" | "PersistentVolume" => ("v1", ""),
        "CustomResourceDefinition" => ("apiextensions.k8s.io/v1", ""),
        "Deployment" | "ReplicaSet" | "StatefulSet" => ("apps/v1", "shop"),
        "NetworkPolicy" => ("networking.k8s.io/v1", "shop"),
        "RoleBinding" => ("rbac.authorization.k8s.io/v1", "shop"),
        "Application" => ("argoproj.io/v1alpha1", "argocd"),
        "Lease" => ("coordination.k8s.io/v1", "shop"),
        "Database" | "Widget" | "SealedSecret" => ("example.com/v1", "shop"),
        "SQLInstance" => ("sql.cnrm.cloud.google.com/v1beta1", "shop"),
        _ => ("v1", "shop"),
    };
    let metadata = json!({"namespace": namespace, "name": name, "uid": name});
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    if kind == "CustomResourceDefinition" {
        object["spec"] = json!({"group": "example.com", "names": {"kind": "Widget"}});
    }
    Object(object)
}

pub fn claim(name: &str) -> Object {
    object("PersistentVolumeClaim", name)
}

pub fn namespace() -> Object {
    object("Namespace", "shop")
}

pub fn crd() -> Object {
    object("CustomResourceDefinition", "widgets.example.com")
}

pub fn owned_by(owner: &Object, mut object: Object) -> Object {
    let reference =
        json!({"apiVersion": owner.api_version(), "kind": owner.kind(), "uid": owner.uid()});
    object
        .metadata_mut()
        .insert("ownerReferences".into(), json!([reference]));
    object
}

pub fn managed_by(owner: &Owner, mut object: Object) -> Object {
    owner.set_ownership_markers(&mut object, "shop");
    object
}

pub fn annotated(key: &str, value: &str, mut object: Object) -> Object {
    object.set_annotation(key, value);
    object
}

pub fn allowed(object: Object) -> Object {
    annotated(crate::DELETION, "allowed", object)
}

pub fn with(field: &str, value: Value, mut object: Object) -> Object {
    object.0[field] = value;
    object
}

/// A world, and the candidates of [`us`] in it.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub entries: Vec<Entry>,
    pub world: World,
    pub policy: Policy,
}

impl Scenario {
    /// `candidates` get our ownership markers. `others` are added unchanged.
    pub fn new(
        candidates: impl IntoIterator<Item = Object>,
        others: impl IntoIterator<Item = Object>,
    ) -> Self {
        let mut scenario = Self {
            entries: Vec::new(),
            world: World::default(),
            policy: Policy::Prune(Batch::Unlimited),
        };
        for candidate in candidates {
            let node = Node::of(&managed_by(&us(), candidate));
            let role = match node.id.kind.as_str() {
                "RoleBinding" => Role::Grant,
                "NetworkPolicy" => Role::Limit,
                _ => Role::Other,
            };
            scenario.entries.push(Entry {
                allows_deletion: node.allows_deletion(),
                role,
                ..Entry::of(&node)
            });
            scenario.world.objects.insert(node.id.clone(), node);
        }
        for other in others {
            scenario.add(&other);
        }
        scenario
    }

    pub fn add(&mut self, object: &Object) {
        self.world.objects.insert(object.id(), Node::of(object));
    }

    pub fn entry(mut self, name: &str, change: impl FnOnce(&mut Entry)) -> Self {
        change(
            self.entries
                .iter_mut()
                .find(|entry| entry.id.name == name)
                .unwrap(),
        );
        self
    }

    pub fn world(mut self, change: impl FnOnce(&mut World)) -> Self {
        change(&mut self.world);
        self
    }

    pub fn declaring(mut self, object: &Object, owner: Owner) -> Self {
        self.world.declared.insert(object.id(), owner);
        self
    }

    pub fn under(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    pub fn verdicts(&self) -> BTreeMap<ObjectId, Verdict> {
        plan(&self.entries, &self.world, &self.policy)
            .into_iter()
            .collect()
    }

    pub fn request(&self) -> Option<Request> {
        Request::of(&plan(&self.entries, &self.world, &self.policy), &self.world)
    }

    /// Stores the holds, as an engine does.
    pub fn hold(&mut self) {
        let verdicts = self.verdicts();
        for entry in &mut self.entries {
            if let Verdict::NeedsApproval(why) = &verdicts[&entry.id] {
                entry.held = Some(why.to_string());
            }
        }
    }

    /// Stores the approval of the current request, as an engine does.
    pub fn approve(&mut self) {
        let mut grants = self
            .request()
            .map(|request| request.grants)
            .unwrap_or_default();
        for entry in &mut self.entries {
            if let Some(approved) = grants.remove(&entry.id) {
                entry.held = None;
                entry.approved = approved;
            }
        }
    }

    /// One word for each candidate, in their order.
    pub fn outcome(&self) -> String {
        let word = |(_, verdict): &(ObjectId, Verdict)| match verdict {
            Verdict::Delete(_) => "delete",
            Verdict::Retain(crate::Reason::NotOurs) => "forget",
            Verdict::Retain(_) => "retain",
            Verdict::Wait(_) => "wait",
            Verdict::NeedsApproval(_) => "hold",
        };
        Vec::from_iter(
            plan(&self.entries, &self.world, &self.policy)
                .iter()
                .map(word),
        )
        .join(" ")
    }
}
