//! Finds a restriction that has been left blank, as when its last entry is commented out. A null
//! reads as an absent field, which restricts nothing, so only the manifest shows the mistake.

use serde_json::Value;
use tandem_manifest::Object;

use crate::rootsync;

/// The fields of a RootSync or RepoSync whose absence allows more. `*` is each item of a list.
const OF_SYNCS: &[&str] = &[
    "spec.override.roleRefs",
    "spec.override.roleRefs.*.namespace",
    "spec.git.signingKeys",
    "spec.oci.signingKeys",
];
const OF_TENANTS: &[&str] = &[
    "spec.network.ingress.*.ports",
    "spec.network.ingress.*.podLabels",
    "spec.network.egress.*.ports",
    "spec.network.egress.*.podLabels",
];

/// The first such field that is null.
pub(super) fn blank(manifest: &Object) -> Option<&'static str> {
    let fields = match (manifest.group(), manifest.kind()) {
        (rootsync::GROUP, _) => OF_SYNCS,
        ("tandem.gitops", "Tenant") => OF_TENANTS,
        _ => return None,
    };
    let is_blank = |field: &&str| is_null_at(&manifest.0, &Vec::from_iter(field.split('.')));
    fields.iter().copied().find(is_blank)
}

fn is_null_at(value: &Value, path: &[&str]) -> bool {
    match path {
        [] => value.is_null(),
        ["*", rest @ ..] => {
            let mut items = value.as_array().into_iter().flatten();
            items.any(|item| is_null_at(item, rest))
        }
        [name, rest @ ..] => value.get(name).is_some_and(|field| is_null_at(field, rest)),
    }
}

#[cfg(test)]
mod tests {
    use tandem_manifest::read;

    use crate::desired::directives;

    #[test]
    fn a_blank_restriction_is_refused_and_an_absent_one_is_not() {
        let sync = "configsync.gke.io/v1beta1, kind: RootSync";
        let tenant = "tandem.gitops/v1alpha1, kind: Tenant";
        for (kind, spec, is_refused) in [
            (sync, "override: {roleRefs: }", true),
            (sync, "override: {roleRefs: [{name: a, namespace: }]}", true),
            (sync, "override: {roleRefs: [{name: a}]}", false),
            (sync, "oci: {signingKeys: }", true),
            (sync, "git: {signingKeys: }", true),
            (sync, "git: {dir: }", false),
            (tenant, "network: {egress: [{cidr: a, ports: }]}", true),
            (tenant, "network: {egress: [{cidr: a}]}", false),
        ] {
            let metadata = "{name: a, namespace: b}";
            let text = format!("{{apiVersion: {kind}, metadata: {metadata}, spec: {{{spec}}}}}");
            let manifests = read::file("a.yaml", text.as_bytes()).unwrap();
            let problems = directives::check(&manifests[0]);
            assert_eq!(!problems.is_empty(), is_refused, "{spec}: {problems:?}");
        }
    }
}
