//! What the API server's RBAC and Pod Security admission would refuse of an Application's objects.
//! Everything here is pure.

use std::collections::BTreeMap;

use tandem_manifest::{Object, ObjectId, Problem, code, kinds};
use tandem_review::{is_waived, pod_security, rbac};
use tenant_model::rules::admit::{Declaration, DeclaredObject};

use super::Admission;
use crate::platform::Platform;

/// `refused` are the engine's own refusals, whose objects never reach the API server.
pub fn refusals(
    admission: &Admission,
    declaration: &Declaration,
    platform: &Platform,
    refused: &[Problem],
) -> Vec<Problem> {
    let own_namespaces: BTreeMap<_, _> = declaration
        .items
        .iter()
        .filter(|item| item.target.id.is_namespace())
        .map(|item| (&item.target.id, item.target.object()))
        .collect();
    let mut problems = Vec::new();
    for item in &declaration.items {
        let id = &item.target.id;
        if refused.iter().any(|it| it.object.as_deref() == Some(id)) {
            continue;
        }
        let object = item.target.object();
        let namespace = ObjectId::of_namespace(&id.namespace);
        let namespace = platform.find(&namespace).or(own_namespaces.get(&namespace));
        let found = [
            missing_permission(admission, platform, item, &object),
            namespace.and_then(|namespace| pod_security::check(&object, namespace)),
        ];
        for problem in found.into_iter().flatten() {
            if !is_waived(&problem, &object) {
                problems.push(item.target.locate(problem));
            }
        }
    }
    problems
}

/// `None` also if the platform does not tell all of the account's permissions.
fn missing_permission(
    admission: &Admission,
    platform: &Platform,
    item: &DeclaredObject,
    object: &Object,
) -> Option<Problem> {
    let (namespace, account) = admission.account.as_ref()?;
    let roles = platform.roles((namespace, account), object.namespace())?;
    let resource = match &item.kind {
        Ok(kind) => kind.plural.clone(),
        Err(_) => guess_resource(object, &roles),
    };
    let refusal = rbac::refusal(&roles, object, &resource, |id| platform.find(id))?;
    let message = format!(
        "the account {namespace}/{account} may not {refusal}, so the API server will refuse it; \
         ask the platform team for the permission"
    );
    Some(Problem::new(code::NOT_GRANTED, message))
}

/// The plural of a kind that has no CRD here. It may be irregular, so a resource of its group that
/// the roles name, and that differs only in its ending, is taken to be it.
fn guess_resource(object: &Object, roles: &[&Object]) -> String {
    let regular = kinds::plural(object.kind());
    let singular = object.kind().to_lowercase();
    let stem = &singular[..singular.floor_char_boundary(singular.len().saturating_sub(2))];
    let named: Vec<_> = roles
        .iter()
        .flat_map(|role| rbac::Permission::all_in(role))
        .filter(|permission| permission.group == object.group())
        .map(|permission| permission.resource)
        .collect();
    let is_alike = |name: &&&str| name.starts_with(stem) && name.len() <= singular.len() + 2;
    match named.iter().find(is_alike) {
        Some(irregular) if !named.contains(&regular.as_str()) => (*irregular).into(),
        _ => regular,
    }
}
