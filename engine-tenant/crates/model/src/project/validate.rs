//! Checks that a project's types cannot express: errors that make it invalid, and warnings about
//! settings that have no effect.

use std::collections::BTreeSet;

use super::spec::{KindPattern, ProjectSpec};

pub(super) fn faults(spec: &ProjectSpec) -> Vec<String> {
    let mut faults = Vec::new();
    for (index, repo) in spec.source_repos.iter().enumerate() {
        if repo.to_string() == "!*" {
            faults.push(format!(
                "spec.sourceRepos[{index}] is `!*`, which refuses everything; remove it"
            ));
        }
    }
    for (index, entry) in spec.destinations.iter().enumerate() {
        let patterns = [&entry.server, &entry.name, &entry.namespace];
        if patterns.iter().any(|pattern| pattern.to_string() == "!*") {
            faults.push(format!(
                "spec.destinations[{index}] has `!*`, which refuses everything; remove it"
            ));
        }
    }
    for (list, entries) in kind_lists(spec) {
        for (index, entry) in entries.iter().enumerate() {
            if entry.kind.is_empty() {
                faults.push(format!(
                    "spec.{list}[{index}] has no kind; name one, or write '*'"
                ));
            }
        }
    }
    for (index, entry) in spec.destination_service_accounts.iter().enumerate() {
        if !entry
            .default_service_account
            .splitn(2, ':')
            .all(is_object_name)
        {
            faults.push(format!(
                "spec.destinationServiceAccounts[{index}].defaultServiceAccount must be `name` or \
                 `namespace:name`"
            ));
        }
    }
    for (index, key) in spec.signature_keys.iter().enumerate() {
        if !matches!(key.key_id.len(), 16 | 40 | 64)
            || !key.key_id.bytes().all(|byte| byte.is_ascii_hexdigit())
        {
            faults.push(format!(
                "spec.signatureKeys[{index}].keyID must be a key's 16 hex digits, or its \
                 fingerprint"
            ));
        }
    }
    faults
}

pub(super) fn warnings(spec: &ProjectSpec) -> Vec<String> {
    let mut warnings = Vec::new();
    for (index, role) in spec.roles.iter().enumerate() {
        if !role.jwt_tokens.is_empty() {
            warnings.push(format!(
                "spec.roles[{index}].jwtTokens are not accepted; use `proj role create-token`"
            ));
        }
    }
    for (index, window) in spec.sync_windows.iter().enumerate() {
        if window.applications.is_empty()
            && window.namespaces.is_empty()
            && window.clusters.is_empty()
        {
            warnings.push(format!(
                "spec.syncWindows[{index}] matches no Application; add applications, namespaces or \
                 clusters"
            ));
        }
    }
    let mut accounts = BTreeSet::new();
    for (index, entry) in spec.destination_service_accounts.iter().enumerate() {
        if !accounts.insert((entry.server.to_string(), entry.namespace.to_string())) {
            warnings.push(format!(
                "spec.destinationServiceAccounts[{index}] repeats an earlier destination; remove \
                 it"
            ));
        }
    }
    warnings
}

fn is_object_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}

fn kind_lists(spec: &ProjectSpec) -> [(&'static str, &[KindPattern]); 4] {
    [
        ("clusterResourceWhitelist", &spec.cluster_resource_whitelist),
        ("clusterResourceBlacklist", &spec.cluster_resource_blacklist),
        (
            "namespaceResourceWhitelist",
            spec.namespace_resource_whitelist
                .as_deref()
                .unwrap_or_default(),
        ),
        (
            "namespaceResourceBlacklist",
            &spec.namespace_resource_blacklist,
        ),
    ]
}
