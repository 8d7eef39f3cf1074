//! What a RepoSync, or a RootSync with `roleRefs`, may not declare whatever its RBAC permissions.

use tandem_manifest::{
    Object, Problem, claims, code,
    kinds::Scope,
    ownership::{self, ENGINE_LABEL},
};
use tandem_sync::Target;

use crate::{
    platform,
    rootsync::{self, reposync},
};

#[derive(Debug, thiserror::Error)]
enum Refusal<'a> {
    #[error(
        "a RepoSync manages only its own namespace, {0}; remove metadata.namespace, or the object"
    )]
    OtherNamespace(&'a str),
    #[error("a RepoSync manages no cluster-scoped object; ask the platform team to declare it")]
    ClusterScoped,
    #[error("a RepoSync may not declare itself; remove it from this repository")]
    Itself,
    #[error("it carries {0}, which only the root engine may set; remove that")]
    RootMarker(&'static str),
    #[error("only a RootSync without roleRefs may claim names; remove the claim")]
    Claim,
    #[error(
        "a RootSync chooses its own permissions, so only one without roleRefs may declare another; \
         move it there"
    )]
    RootSync,
    #[error(
        "{0} holds the root engine's account and credentials, so only a RootSync without roleRefs \
         may write to it; move the object there"
    )]
    EngineNamespace(&'a str),
}

impl Refusal<'_> {
    fn problem(&self) -> Problem {
        Problem::new(code::OUTSIDE_CONFINEMENT, self.to_string())
    }
}

/// Refuses a RepoSync's manifest that has root's ownership markers. A target cannot show that,
/// since its own markers replace some of them.
pub fn check_markers(object: &Object) -> Result<(), Problem> {
    match ownership::root_marker(object) {
        Some(marker) if marker != ENGINE_LABEL => Err(Refusal::RootMarker(marker).problem()),
        _ => Ok(()),
    }
}

/// Checks an object of the RepoSync `namespace/name`. `scope` is its kind's, if that is known.
pub fn check_for_reposync(
    target: &Target,
    scope: Option<&Scope>,
    (namespace, name): (&str, &str),
) -> Result<(), Problem> {
    let id = &target.id;
    let refusal = if scope.is_some_and(|scope| !scope.namespaced) {
        Refusal::ClusterScoped
    } else if id.namespace != namespace {
        Refusal::OtherNamespace(namespace)
    } else if id.kind_key() == (rootsync::GROUP, reposync::KIND) && id.name == name {
        Refusal::Itself
    } else {
        return check_for_either(target);
    };
    Err(target.locate(refusal.problem()))
}

/// Checks an object of a RootSync that has `roleRefs`.
pub fn check_for_role_refs(target: &Target, engine_namespace: &str) -> Result<(), Problem> {
    let id = &target.id;
    let namespace = if id.is_namespace() {
        &id.name
    } else {
        &id.namespace
    };
    check_for_either(target)?;
    if namespace == engine_namespace {
        return Err(target.locate(Refusal::EngineNamespace(engine_namespace).problem()));
    }
    Ok(())
}

fn check_for_either(target: &Target) -> Result<(), Problem> {
    let id = &target.id;
    let holds_claims =
        || id.group == "rbac.authorization.k8s.io" && claims::holds_claims(&target.object());
    let refusal = if id.kind_key() == (rootsync::GROUP, rootsync::KIND) {
        Refusal::RootSync
    } else if target.directive(platform::CLAIM) == Some("enabled") || holds_claims() {
        Refusal::Claim
    } else {
        return Ok(());
    };
    Err(target.locate(refusal.problem()))
}

#[cfg(test)]
mod tests {
    use tandem_manifest::read;

    use crate::desired::{Declared, Draft};

    const ROLE: &str = "rbac.authorization.k8s.io/v1, kind: Role";
    const ROOTSYNC: &str = "configsync.gke.io/v1beta1, kind: RootSync";
    const TENANT: &str = "{apiVersion: tandem.gitops/v1alpha1, kind: Tenant, metadata: {name: a}, \
                          spec: {namespaces: [a], repos: ['https://git.example.com/a.git'], \
                          quota: {pods: 1}}}";

    fn manifest(kind: &str, metadata: &str) -> String {
        format!("{{apiVersion: {kind}, metadata: {{name: web, {metadata}}}}}")
    }

    fn declared(sync: &str, text: &str) -> Result<Declared, String> {
        Draft::new(sync, read::file("a.yaml", text.as_bytes()))
            .expand(sync, Some("east"))
            .map_err(|problems| problems[0].to_string())
    }

    fn as_reposync(text: &str) -> Result<Vec<String>, String> {
        let declared = declared("shop/web", text)?;
        let desired = declared
            .resolve(&declared.known_scopes())
            .map_err(|problems| problems[0].to_string())?;
        Ok(desired.targets.iter().map(|it| it.id.to_string()).collect())
    }

    fn with_role_refs(text: &str) -> Result<usize, String> {
        let declared = declared("addon", text)?;
        declared
            .resolve_confined(&declared.known_scopes(), "engine")
            .map(|desired| desired.targets.len())
            .map_err(|problems| problems[0].to_string())
    }

    #[test]
    fn a_reposync_declares_only_objects_of_its_own_namespace() {
        let config_map = |metadata: &str| manifest("v1, kind: ConfigMap", metadata);
        let annotated = |annotation: &str| config_map(&format!("annotations: {{{annotation}}}"));
        assert_eq!(
            as_reposync(&config_map("")).unwrap(),
            ["ConfigMap shop/web"]
        );
        let elsewhere = annotated("configsync.gke.io/cluster-name-selector: west");
        assert_eq!(as_reposync(&elsewhere), Ok(Vec::new()));
        for (text, cause) in [
            (config_map("namespace: bank"), "only its own namespace"),
            (manifest("a.io/v1, kind: New", "namespace: b"), "its own"),
            (manifest("v1, kind: Namespace", ""), "cluster-scoped"),
            (manifest("v1, kind: Node", "namespace: shop"), "cluster-"),
            (
                manifest(ROOTSYNC, "namespace: shop"),
                "chooses its own permissions",
            ),
            (manifest(&ROOTSYNC.replace("Root", "Repo"), ""), "itself"),
            (
                manifest(ROLE, "labels: {tandem.gitops/claims: v1}"),
                "claim",
            ),
            (annotated("configsync.gke.io/manager: ':root'"), "carries"),
            (
                annotated("configmanagement.gke.io/namespace-selector: all"),
                "only its own namespace",
            ),
            (TENANT.into(), "may declare a Tenant"),
        ] {
            let message = as_reposync(&text).unwrap_err();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }

    #[test]
    fn a_rootsync_with_role_refs_gets_no_claims_and_cannot_reach_the_engine() {
        let project = manifest("argoproj.io/v1alpha1, kind: AppProject", "namespace: a");
        let role = manifest(ROLE, "namespace: a");
        assert_eq!(with_role_refs(&format!("{project}\n---\n{role}")), Ok(2));
        for (text, cause) in [
            (manifest(ROOTSYNC, "namespace: a"), "its own permissions"),
            (manifest("v1, kind: Pod", "namespace: engine"), "holds"),
            (
                manifest(ROLE, "annotations: {tandem.gitops/claim: enabled}"),
                "may claim names",
            ),
            (TENANT.into(), "may declare a Tenant"),
        ] {
            let message = with_role_refs(&text).unwrap_err();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
