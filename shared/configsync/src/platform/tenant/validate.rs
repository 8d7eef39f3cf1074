//! What one Tenant must satisfy by itself.

use std::collections::BTreeSet;

use serde_json::Value;
use tandem_manifest::is_dns_label;

use super::spec::{App, Member, Quantities, Spec, Tenant};
use crate::platform::{ParseError, namespaces};

const API_VERSION: &str = "tandem.gitops/v1alpha1";
/// The guard does not confine the ServiceAccounts of this namespace.
const CONTROL_PLANE_NAMESPACE: &str = "kube-system";

#[derive(Debug, thiserror::Error)]
pub enum TenantError {
    #[error("this is not a kind of Tandem's; write apiVersion: {API_VERSION} and kind: Tenant")]
    MisspeltKind,
    #[error(transparent)]
    Malformed(ParseError),
    #[error("{field}: {violation}")]
    Invalid { field: String, violation: Violation },
}

/// A rule that one field breaks.
#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error("must be {API_VERSION}")]
    ApiVersion,
    #[error("{0:?} is not a name of up to 63 lower-case letters, digits and inner hyphens")]
    Name(String),
    #[error("a Tenant cannot have a namespace selector; list its namespaces")]
    NamespaceSelector,
    #[error("list at least one")]
    NoNamespaces,
    #[error("{0} is listed twice")]
    Duplicate(String),
    #[error("the guard does not confine accounts in {CONTROL_PLANE_NAMESPACE}; choose another")]
    EngineNamespace,
    #[error("use spec.podSecurity instead")]
    PodSecurityLabel,
    #[error("this label is reserved; remove it")]
    ReservedLabel,
    #[error("{0} is not a quantity, such as 4, 500m or 16Gi")]
    Quantity(Value),
    #[error("is empty")]
    EmptyRepo,
    #[error("a negation would permit every other repository")]
    NegatedRepo,
    #[error("holds a password; register it with `engine-tenant repo add`")]
    RepoPassword,
    #[error(
        "name one kind, as in {{group: cert-manager.io, kind: Certificate, resource: \
         certificates}}"
    )]
    ExtraKind,
    #[error("give either a group or a user")]
    GroupOrUser,
    #[error("{0} belongs to Kubernetes; name the team's own group or user")]
    SystemMember(String),
    #[error("give either a path or a chart")]
    PathOrChart,
    #[error("give the chart's version as revision")]
    NoChartVersion,
    #[error("give at most one of helm, kustomize and directory")]
    SeveralTools,
    #[error("{0} is not in spec.namespaces")]
    UnlistedNamespace(String),
    #[error("list a repository in spec.repos")]
    NoAppRepo,
    #[error("name one repository, not a pattern")]
    AppRepoPattern,
    #[error("is not in spec.repos")]
    UnlistedAppRepo,
    #[error("holds a password; remove it")]
    AppRepoPassword,
}

/// Everything that is wrong with a Tenant.
pub fn errors(tenant: &Tenant) -> Vec<TenantError> {
    let spec = &tenant.spec;
    let mut validator = Validator::default();
    validator.check_metadata(tenant);
    validator.check_namespaces(spec);
    validator.check_quantities(spec);
    validator.check_repos(spec);
    validator.check_extra_kinds(spec);
    for (index, member) in spec.members.iter().enumerate() {
        validator.check_member(&format!("spec.members[{index}]"), member);
    }
    for (index, app) in spec.apps.iter().enumerate() {
        let field = format!("spec.apps[{index}]");
        validator.check_app(&field, app, spec);
        validator.check_app_repo(&format!("{field}.repo"), app, spec);
    }
    validator.errors
}

#[derive(Default)]
struct Validator {
    errors: Vec<TenantError>,
}

impl Validator {
    fn report(&mut self, field: &str, violation: Violation) {
        self.errors.push(TenantError::Invalid {
            field: field.into(),
            violation,
        });
    }

    fn check_name(&mut self, field: &str, name: &str) {
        if !is_dns_label(name) {
            self.report(field, Violation::Name(name.into()));
        }
    }

    fn check_metadata(&mut self, tenant: &Tenant) {
        if tenant.api_version != API_VERSION {
            self.report("apiVersion", Violation::ApiVersion);
        }
        self.check_name("metadata.name", tenant.name());
        if tenant
            .metadata
            .annotations
            .contains_key(namespaces::BY_LABELS)
        {
            self.report("metadata.annotations", Violation::NamespaceSelector);
        }
    }

    fn check_namespaces(&mut self, spec: &Spec) {
        if spec.namespaces.is_empty() {
            self.report("spec.namespaces", Violation::NoNamespaces);
        }
        let mut seen = BTreeSet::new();
        for namespace in &spec.namespaces {
            self.check_name("spec.namespaces", namespace);
            if !seen.insert(namespace) {
                self.report("spec.namespaces", Violation::Duplicate(namespace.clone()));
            }
        }
        self.check_name("spec.engineNamespace", &spec.engine_namespace);
        if spec.engine_namespace == CONTROL_PLANE_NAMESPACE {
            self.report("spec.engineNamespace", Violation::EngineNamespace);
        }
        for key in spec.namespace_labels.keys() {
            let field = format!("spec.namespaceLabels.{key}");
            if key.starts_with("pod-security.kubernetes.io/") {
                self.report(&field, Violation::PodSecurityLabel);
            } else if key.starts_with("tandem.gitops/") || key == "kubernetes.io/metadata.name" {
                self.report(&field, Violation::ReservedLabel);
            }
        }
    }

    fn check_quantities(&mut self, Spec { quota, limits, .. }: &Spec) {
        let groups: [(&str, &Quantities); 5] = [
            ("quota", quota),
            ("limits.defaultRequest", &limits.default_request),
            ("limits.default", &limits.default),
            ("limits.min", &limits.min),
            ("limits.max", &limits.max),
        ];
        for (group, amounts) in groups {
            for (resource, amount) in amounts {
                if !is_quantity(amount) {
                    let field = format!("spec.{group}.{resource}");
                    self.report(&field, Violation::Quantity(amount.clone()));
                }
            }
        }
    }

    fn check_repos(&mut self, spec: &Spec) {
        for (index, repo) in spec.repos.iter().enumerate() {
            let field = format!("spec.repos[{index}]");
            if repo.is_empty() {
                self.report(&field, Violation::EmptyRepo);
            }
            if repo.starts_with('!') {
                self.report(&field, Violation::NegatedRepo);
            }
            if has_password(repo) {
                self.report(&field, Violation::RepoPassword);
            }
        }
    }

    fn check_extra_kinds(&mut self, spec: &Spec) {
        for (index, extra) in spec.extra_kinds.iter().enumerate() {
            let is_exact = (extra.group.is_empty() || extra.group.split('.').all(is_dns_label))
                && extra.kind.starts_with(|c: char| c.is_ascii_uppercase())
                && extra.kind.chars().all(|c| c.is_ascii_alphanumeric())
                && is_dns_label(&extra.resource);
            if !is_exact {
                self.report(&format!("spec.extraKinds[{index}]"), Violation::ExtraKind);
            }
        }
    }

    fn check_member(&mut self, field: &str, member: &Member) {
        match (&member.group, &member.user) {
            (Some(name), None) | (None, Some(name)) if !name.is_empty() => {
                if is_system_identity(name) {
                    self.report(field, Violation::SystemMember(name.clone()));
                }
            }
            _ => self.report(field, Violation::GroupOrUser),
        }
    }

    fn check_app(&mut self, field: &str, app: &App, spec: &Spec) {
        self.check_name(&format!("{field}.name"), &app.name);
        if app.path.is_some() == app.chart.is_some() {
            self.report(field, Violation::PathOrChart);
        }
        if app.chart.is_some() && app.revision.is_none() {
            self.report(field, Violation::NoChartVersion);
        }
        let tools = [&app.helm, &app.kustomize, &app.directory];
        if tools.into_iter().flatten().count() > 1 {
            self.report(field, Violation::SeveralTools);
        }
        if let Some(namespace) = &app.namespace
            && !spec.namespaces.contains(namespace)
        {
            let violation = Violation::UnlistedNamespace(namespace.clone());
            self.report(&format!("{field}.namespace"), violation);
        }
    }

    fn check_app_repo(&mut self, field: &str, app: &App, spec: &Spec) {
        let Some(repo) = app.repo.as_ref().or(spec.repos.first()) else {
            self.report(field, Violation::NoAppRepo);
            return;
        };
        if is_glob(repo) {
            self.report(field, Violation::AppRepoPattern);
        }
        // Whether a pattern matches is for the tenant engine to decide.
        let may_be_listed = spec
            .repos
            .iter()
            .any(|listed| listed == repo || is_glob(listed));
        if !may_be_listed {
            self.report(field, Violation::UnlistedAppRepo);
        }
        if app.repo.is_some() && has_password(repo) {
            self.report(field, Violation::AppRepoPassword);
        }
    }
}

/// Whether a user or group is Kubernetes' own. The guard exempts the control plane by such names,
/// and a group such as `system:authenticated` would admit every other tenant.
fn is_system_identity(name: &str) -> bool {
    match name.strip_prefix("system:serviceaccount:") {
        Some(account) => account.split(':').next() == Some(CONTROL_PLANE_NAMESPACE),
        None => name.starts_with("system:"),
    }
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
    fn each_error_names_its_field_and_file() {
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
                "members: [{user: 'system:node:a', role: edit}]",
                "belongs to Kubernetes",
            ),
            (
                "members: [{user: 'system:serviceaccount:kube-system:ci', role: edit}]",
                "belongs to Kubernetes",
            ),
            ("engineNamespace: kube-system", "does not confine"),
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
