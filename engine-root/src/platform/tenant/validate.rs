//! What one Tenant must satisfy by itself.

use std::collections::BTreeSet;

use serde_json::Value;

use super::spec::{App, Member, Quantities, Spec, Tenant};
use crate::platform::namespaces;

const API_VERSION: &str = "tandem.gitops/v1alpha1";
const NAME_RULE: &str = "up to 63 lower-case letters, digits and inner hyphens";

/// Everything that is wrong with a Tenant, each as `field: cause`.
pub fn faults(tenant: &Tenant) -> Vec<String> {
    let mut faults = Faults::default();
    faults.require(
        tenant.api_version == API_VERSION,
        "apiVersion",
        &format!("must be {API_VERSION}"),
    );
    faults.name("metadata.name", tenant.name());
    faults.require(
        !tenant
            .metadata
            .annotations
            .contains_key(namespaces::BY_LABELS),
        "metadata.annotations",
        "a Tenant cannot have a namespace selector; list its namespaces",
    );
    faults.namespaces(&tenant.spec);
    faults.amounts(&tenant.spec);
    faults.repos(&tenant.spec);
    faults.extra_kinds(&tenant.spec);
    for (index, member) in tenant.spec.members.iter().enumerate() {
        faults.member(&format!("spec.members[{index}]"), member);
    }
    for (index, app) in tenant.spec.apps.iter().enumerate() {
        faults.app(&format!("spec.apps[{index}]"), app, &tenant.spec);
    }
    faults.0
}

#[derive(Default)]
struct Faults(Vec<String>);

impl Faults {
    fn require(&mut self, holds: bool, field: &str, cause: &str) {
        if !holds {
            self.0.push(format!("{field}: {cause}"));
        }
    }

    fn name(&mut self, field: &str, name: &str) {
        self.require(
            is_dns_label(name),
            field,
            &format!("{name:?} is not a name of {NAME_RULE}"),
        );
    }

    fn namespaces(&mut self, spec: &Spec) {
        self.require(
            !spec.namespaces.is_empty(),
            "spec.namespaces",
            "list at least one",
        );
        let mut seen = BTreeSet::new();
        for namespace in &spec.namespaces {
            self.name("spec.namespaces", namespace);
            self.require(
                seen.insert(namespace),
                "spec.namespaces",
                &format!("{namespace} is listed twice"),
            );
        }
        self.name("spec.engineNamespace", &spec.engine_namespace);
        for key in spec.namespace_labels.keys() {
            let field = format!("spec.namespaceLabels.{key}");
            self.require(
                !key.starts_with("pod-security.kubernetes.io/"),
                &field,
                "use spec.podSecurity instead",
            );
            let is_reserved =
                key.starts_with("tandem.gitops/") || key == "kubernetes.io/metadata.name";
            self.require(!is_reserved, &field, "this label is reserved; remove it");
        }
    }

    fn amounts(&mut self, Spec { quota, limits, .. }: &Spec) {
        let groups: [(&str, &Quantities); 5] = [
            ("quota", quota),
            ("limits.defaultRequest", &limits.default_request),
            ("limits.default", &limits.default),
            ("limits.min", &limits.min),
            ("limits.max", &limits.max),
        ];
        for (group, amounts) in groups {
            for (resource, amount) in amounts {
                let cause = format!("{amount} is not a quantity, such as 4, 500m or 16Gi");
                self.require(
                    is_quantity(amount),
                    &format!("spec.{group}.{resource}"),
                    &cause,
                );
            }
        }
    }

    fn repos(&mut self, spec: &Spec) {
        for (index, repo) in spec.repos.iter().enumerate() {
            let field = format!("spec.repos[{index}]");
            self.require(!repo.is_empty(), &field, "is empty");
            self.require(
                !repo.starts_with('!'),
                &field,
                "a negation would permit every other repository",
            );
            self.require(
                !has_password(repo),
                &field,
                "holds a password; register it with `engine-tenant repo add`",
            );
        }
    }

    fn extra_kinds(&mut self, spec: &Spec) {
        for (index, extra) in spec.extra_kinds.iter().enumerate() {
            let is_exact = (extra.group.is_empty() || extra.group.split('.').all(is_dns_label))
                && extra.kind.starts_with(|c: char| c.is_ascii_uppercase())
                && extra.kind.chars().all(|c| c.is_ascii_alphanumeric())
                && is_dns_label(&extra.resource);
            let cause = "name one kind, as in {group: cert-manager.io, kind: Certificate, resource: \
             certificates}";
            self.require(is_exact, &format!("spec.extraKinds[{index}]"), cause);
        }
    }

    fn member(&mut self, field: &str, member: &Member) {
        let name = match (&member.group, &member.user) {
            (Some(name), None) | (None, Some(name)) if !name.is_empty() => name,
            _ => return self.require(false, field, "give either a group or a user"),
        };
        // A group such as `system:authenticated` would confine the control plane, and admit every
        // other tenant.
        let is_system = name.starts_with("system:") && !name.starts_with("system:serviceaccount:");
        self.require(
            !is_system,
            field,
            &format!("{name} belongs to Kubernetes; name the team's own group or user"),
        );
    }

    fn app(&mut self, field: &str, app: &App, spec: &Spec) {
        self.name(&format!("{field}.name"), &app.name);
        self.require(
            app.path.is_some() != app.chart.is_some(),
            field,
            "give either a path or a chart",
        );
        self.require(
            app.chart.is_none() || app.revision.is_some(),
            field,
            "give the chart's version as revision",
        );
        let tools = [&app.helm, &app.kustomize, &app.directory]
            .into_iter()
            .flatten()
            .count();
        self.require(
            tools <= 1,
            field,
            "give at most one of helm, kustomize and directory",
        );
        if let Some(namespace) = &app.namespace {
            let cause = format!("{namespace} is not in spec.namespaces");
            self.require(
                spec.namespaces.contains(namespace),
                &format!("{field}.namespace"),
                &cause,
            );
        }
        let field = format!("{field}.repo");
        let Some(repo) = app.repo.as_ref().or(spec.repos.first()) else {
            return self.require(false, &field, "list a repository in spec.repos");
        };
        self.require(!is_glob(repo), &field, "name one repository, not a pattern");
        // Whether a pattern matches is for the tenant engine to say.
        let may_be_listed = spec
            .repos
            .iter()
            .any(|listed| listed == repo || is_glob(listed));
        self.require(may_be_listed, &field, "is not in spec.repos");
        self.require(
            app.repo.is_none() || !has_password(repo),
            &field,
            "holds a password; remove it",
        );
    }
}

fn is_dns_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
        && !name.starts_with('-')
        && !name.ends_with('-')
}

fn is_glob(repo: &str) -> bool {
    repo.contains(['*', '?', '{'])
}

fn has_password(repo: &str) -> bool {
    let authority = repo
        .split_once("://")
        .and_then(|(_, rest)| rest.split('/').next());
    authority
        .and_then(|authority| authority.rsplit_once('@'))
        .is_some_and(|(user, _)| user.contains(':'))
}

fn is_quantity(amount: &Value) -> bool {
    let Some(text) = amount.as_str() else {
        return amount.as_f64().is_some_and(|number| number >= 0.0);
    };
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let units = [
        "", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei",
    ];
    units.contains(&&text[number.len()..])
        && number.parse::<f64>().is_ok_and(|number| number >= 0.0)
}

#[cfg(test)]
mod tests {
    use tandem_manifest::code;

    use crate::platform::fixture::{refusal, tenant};

    #[test]
    fn each_fault_names_its_field_and_file() {
        let repo = "repos: ['https://git.example.com/a.git']";
        for (fields, expected) in [
            ("qouta: {pods: 1}", "unknown field `qouta`"),
            (
                "quota: {requests.memory: 16GB}",
                "spec.quota.requests.memory: \"16GB\" is not a quantity",
            ),
            ("limits: {max: {cpu: -1}}", "spec.limits.max.cpu"),
            ("podSecurity: none", "spec.podSecurity: unknown variant"),
            (
                "namespaceLabels: {pod-security.kubernetes.io/enforce: privileged}",
                "use spec.podSecurity",
            ),
            ("namespaceLabels: {tandem.gitops/tenant: other}", "reserved"),
            (
                "members: [{group: a, role: admin}]",
                "spec.members[0].role: unknown variant",
            ),
            (
                "members: [{group: a, user: b, role: view}]",
                "either a group or a user",
            ),
            (
                "members: [{group: 'system:authenticated', role: view}]",
                "belongs to Kubernetes",
            ),
            (
                "extraKinds: [{group: '*', kind: A, resource: as}]",
                "spec.extraKinds[0]",
            ),
            ("repos: ['!https://git.example.com/a.git']", "negation"),
            (
                "repos: ['https://ci:marker@git.example.com/a.git']",
                "spec.repos[0]: holds a password",
            ),
            ("apps: [{name: a, path: a}]", "list a repository"),
            (
                "repos: ['https://git.example.com/*'], apps: [{name: a, path: a}]",
                "not a pattern",
            ),
            (
                &format!("{repo}, apps: [{{name: a}}]"),
                "either a path or a chart",
            ),
            (
                &format!("{repo}, apps: [{{name: a, chart: a}}]"),
                "chart's version",
            ),
            (
                &format!("{repo}, apps: [{{name: A, path: a}}]"),
                "spec.apps[0].name",
            ),
            (
                &format!("{repo}, apps: [{{name: a, path: a, namespace: argocd}}]"),
                "not in spec.namespaces",
            ),
            (
                &format!("{repo}, apps: [{{name: a, path: a, repo: other}}]"),
                "not in spec.repos",
            ),
            (
                &format!("{repo}, apps: [{{name: a, path: a, project: default}}]"),
                "unknown field `project`",
            ),
            (
                &format!("{repo}, apps: [{{name: a, path: a, helm: {{}}, kustomize: {{}}}}]"),
                "at most one",
            ),
        ] {
            let problem = refusal(&tenant("shop", &format!("namespaces: [shop], {fields}")));
            let text = problem.to_string();
            assert_eq!(problem.code, code::INVALID_TENANT);
            assert!(
                text.starts_with("repo.yaml:")
                    && text.contains(expected)
                    && !text.contains("marker"),
                "{text}"
            );
        }
    }

    #[test]
    fn namespaces_are_exact_names_listed_once() {
        for (namespaces, expected) in [
            ("", "at least one"),
            ("'shop-*'", "is not a name"),
            ("a, a", "twice"),
        ] {
            let problem = refusal(&tenant("shop", &format!("namespaces: [{namespaces}]")));
            assert!(problem.message.contains(expected), "{problem}");
        }
    }
}
