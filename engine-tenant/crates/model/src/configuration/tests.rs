//! The settings, as tables.

use serde_json::{Value, json};
use tandem_manifest::ObjectId;

use super::{keys::Support, *};

const EDGE: &str = "https://edge.example.com";

fn objects(settings: Value, parameters: Value) -> [Arc<Object>; 2] {
    [(CONFIG_MAP, settings), (PARAMETERS, parameters)].map(|(name, data)| {
        Arc::new(Object(
            json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": data}),
        ))
    })
}

/// The configuration of these two ConfigMaps' data.
pub fn configuration(settings: Value, parameters: Value) -> Arc<Configuration> {
    Arc::new(Configuration::read(&objects(settings, parameters)))
}

#[test]
fn a_restriction_that_cannot_be_read_stops_everything_and_is_named() {
    for (key, value) in [
        ("resource.exclusions", "- kinds: Secret"),
        ("resource.exclusions", "- kind: [Secret]"),
        ("resource.exclusions", "- apiGroups: ['[a']"),
        ("resource.inclusions", "["),
        ("globalProjects", "- labelSelector: {}"),
        (
            "globalProjects",
            "- {projectName: a, labelSelector: {matchLabel: {a: b}}}",
        ),
        (
            "globalProjects",
            "- {projectName: a, labelSelector: {matchExpressions: [{key: a, operator: Is}]}}",
        ),
        ("resource.customizations", "- a"),
        (
            "resource.customizations",
            "Pod: {ignoreDifferences: 'jsonPointers: [spec]'}",
        ),
        (
            "resource.customizations.ignoreDifferences.all",
            "jsonPointer: [/spec]",
        ),
        (
            "resource.customizations.ignoreDifferences.Pod",
            "jqPathExpressions: ['.a[']",
        ),
        (
            "resource.customizations.ignoreDifferences.a_b_Pod",
            "jsonPointers: [/spec]",
        ),
        (
            "resource.customizations.ignoreDifference.Pod",
            "jsonPointers: [/spec]",
        ),
        ("helm.enable", "no"),
        ("cluster.inClusterEnabled", "off"),
        ("application.sync.impersonation.enabled", "yes"),
        ("application.namespaces", "team-[a"),
        ("server.sync.replace.allowed", "never"),
    ] {
        let read = configuration(json!({key: value}), json!({key: value}));
        let [fault] = read.faults() else {
            panic!("{key}: {value}: {:?}", read.faults())
        };
        assert!(fault.message.starts_with(key), "{fault}");
        assert_eq!(
            read.set_pause_reason("argocd", "argocd").as_ref(),
            Some(fault)
        );
    }
}

#[test]
fn a_setting_for_sets_pauses_only_sets() {
    for (key, value, namespace, pauses) in [
        ("policy", "create", "argocd", true),
        ("policy", "", "argocd", false),
        ("enable.policy.override", "maybe", "argocd", true),
        ("dryrun", "true", "argocd", true),
        ("dryrun", "false", "argocd", false),
        ("namespaces", "sets-*, /^a+$/", "shop", true),
        ("namespaces", "sets-*, /^a+$/", "aa", false),
        ("namespaces", "sets-*", "argocd", false),
    ] {
        let key = format!("applicationsetcontroller.{key}");
        let read = configuration(json!({}), json!({&key: value}));
        let reason = read.set_pause_reason(namespace, "argocd");
        assert_eq!(
            reason.map(|reason| reason.message.contains(&key)),
            pauses.then_some(true),
            "{key}: {value}"
        );
        assert_eq!(read.faults(), []);
    }
}

#[test]
fn exclusions_override_inclusions_which_apply_only_to_their_clusters() {
    let exclusions = concat!(
        "  ### Noise\n",
        "  - apiGroups: ['', '*.k8s.io']\n",
        "    kinds: [Endpoints, Lease]\n",
        "  - {apiGroups: [velero.io], clusters: ['https://*.example.com/']}",
    );
    let inclusions =
        "- {apiGroups: ['', velero.io], kinds: ['*'], clusters: [https://edge.example.com]}";
    let read = configuration(
        json!({"resource.exclusions": exclusions, "resource.inclusions": inclusions}),
        json!({}),
    );
    for (server, group, kind, permitted) in [
        (LOCAL_SERVER, "", "Endpoints", false),
        (LOCAL_SERVER, "coordination.k8s.io", "Lease", false),
        (LOCAL_SERVER, "example.com", "Lease", true),
        (LOCAL_SERVER, "velero.io", "Backup", true),
        (LOCAL_SERVER, "apps", "Deployment", true),
        (EDGE, "velero.io", "Backup", false),
        (EDGE, "apps", "Deployment", false),
        (EDGE, "", "Service", true),
        (EDGE, "", "Endpoints", false),
    ] {
        let verdict = read
            .exclusions
            .permit(server, &ObjectId::new(group, kind, "shop", "a"));
        assert_eq!(verdict.is_ok(), permitted, "{kind} on {server}");
    }
}

#[test]
fn ignored_differences_come_from_each_form_and_a_kinds_own_key_replaces_the_older_one() {
    let older = json!({
        "apps/Deployment": {"ignoreDifferences": "jsonPointers: [/replaced]"},
        "*.example.com/*": {"ignoreDifferences": "jsonPointers: [/older]", "health.lua": ""},
        "Pod": {"health.lua": ""},
    });
    let read = configuration(
        json!({
            "resource.customizations": older.to_string(),
            "resource.customizations.ignoreDifferences.all": "jsonPointers: [/all]",
            "resource.customizations.ignoreDifferences.apps_Deployment":
                "jqPathExpressions: [.own]",
            "resource.customizations.ignoreDifferences.Service": "managedFieldsManagers: [mesh]",
            "resource.customizations.ignoreResourceUpdates.all": "jsonPointers: [/updates]",
        }),
        json!({}),
    );
    assert_eq!(read.faults(), []);
    for (group, kind, expected) in [
        ("apps", "Deployment", vec!["all", ".own"]),
        ("db.example.com", "Table", vec!["all", "older"]),
        ("", "Service", vec!["all", "mesh"]),
        ("serving.knative.dev", "Service", vec!["all"]),
    ] {
        let rules = json!(read.ignored.rules([(group, kind)])).to_string();
        let words = ["all", ".own", "older", "mesh", "replaced", "updates"].into_iter();
        assert_eq!(
            Vec::from_iter(words.filter(|word| rules.contains(&format!("\"{word}\"")))),
            expected,
            "{kind}"
        );
    }
}

#[test]
fn each_switch_forbids_what_it_names_and_nothing_else() {
    let refusals = |read: &Configuration| {
        let all = [
            ("helm", read.permits_tool(SourceType::Helm).is_err()),
            (
                "kustomize",
                read.permits_tool(SourceType::Kustomize).is_err(),
            ),
            (
                "directory",
                read.permits_tool(SourceType::Directory).is_err(),
            ),
            (
                "http",
                read.permits_value_file("http://example.com/a.yaml")
                    .is_err(),
            ),
            (
                "https",
                read.permits_value_file("https://example.com/a.yaml")
                    .is_err(),
            ),
            ("hub", read.permits_cluster(LOCAL_SERVER).is_err()),
            ("edge", read.permits_cluster(EDGE).is_err()),
            ("account", read.permits_own_account("shop").is_err()),
            ("replace", read.permits_replace().is_err()),
            ("shop", read.permits_app_namespace("shop").is_err()),
            ("bank", read.permits_app_namespace("bank").is_err()),
            ("polling", read.is_polling_off),
            ("submodules", read.refuses_submodules),
        ];
        let mut refused = Vec::new();
        for (name, is_refused) in all {
            if is_refused {
                refused.push(name);
            }
        }
        refused.join(" ")
    };
    for (data, expected) in [
        (json!({}), ""),
        (
            json!({"helm.enable": "false", "kustomize.enable": ""}),
            "helm",
        ),
        (
            json!({"helm.enable": "true", "kustomize.enable": "False"}),
            "kustomize",
        ),
        (json!({"helm.valuesFileSchemes": "https, s3"}), "http"),
        (json!({"helm.valuesFileSchemes": ""}), "http https"),
        (json!({"cluster.inClusterEnabled": "false\n"}), "hub"),
        (json!({IMPERSONATION: "true"}), "account"),
        (
            json!({IMPERSONATION: "true", "application.sync.impersonation.enforced": "false"}),
            "",
        ),
        (json!({"server.sync.replace.allowed": "false"}), "replace"),
        (json!({"application.namespaces": "sh*, other"}), "bank"),
        (json!({"timeout.reconciliation": "0s"}), "polling"),
        (json!({"timeout.reconciliation": "0"}), "polling"),
        (json!({"timeout.reconciliation": "120s"}), ""),
        (
            json!({"reposerver.enable.git.submodule": "false"}),
            "submodules",
        ),
    ] {
        assert_eq!(
            refusals(&configuration(data.clone(), data.clone())),
            expected,
            "{data}"
        );
    }
}

#[test]
fn every_unsupported_key_is_named_without_its_value() {
    let settings = json!({
        "dex.config": "hunter2",
        "url": "hunter2",
        "exclusions": "hunter2",
        "project.links": "",
    });
    let parameters = json!({"applicationsetcontroller.policy": "sync", "redis.server": "hunter2"});
    let notices = key_warnings(&objects(settings, parameters));
    let named: Vec<_> = notices
        .iter()
        .filter_map(|warning| warning.split(' ').next())
        .collect();
    assert_eq!(
        named,
        ["dex.config", "exclusions", "project.links", "redis.server"]
    );
    assert!(!notices.concat().contains("hunter2"));
}

#[test]
fn a_restriction_that_is_misspelt_or_misplaced_is_named_with_the_right_key() {
    for (config_map, key, meant) in [
        (
            CONFIG_MAP,
            "server.rbac.rollback.enforce.enabled",
            "server.rbac.rollback.enforce.enable in argocd-cm",
        ),
        (
            CONFIG_MAP,
            "applicationsetcontroller.policy",
            "applicationsetcontroller.policy in argocd-cmd-params-cm",
        ),
        (
            PARAMETERS,
            "applicationsetcontroller.policies",
            "applicationsetcontroller.policy in argocd-cmd-params-cm",
        ),
    ] {
        assert!(
            keys::warning(config_map, key)
                .unwrap()
                .contains(&format!("if you meant {meant},")),
            "{key}"
        );
    }
    assert!(
        keys::warning(PARAMETERS, "applicationsetcontroller.debug")
            .unwrap()
            .contains("it tunes")
    );
}

#[test]
fn the_manual_has_each_row_of_the_table() {
    let page = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../../docs/reference/settings.md"
    ))
    .unwrap();
    for (patterns, support) in keys::TABLE.iter().flat_map(|(_, rows)| *rows) {
        let keys: Vec<_> = patterns.split(' ').map(|key| format!("`{key}`")).collect();
        match support {
            Support::Supported => {
                for key in &keys {
                    assert!(page.contains(key), "{key}");
                }
            }
            Support::Partial(note) | Support::Strictest(note) | Support::Ignored(note) => {
                let row = format!("| {} | {note} |", keys.join(", "));
                assert!(page.contains(&row), "{row}");
            }
        }
    }
}

#[test]
fn a_fuzzed_configuration_is_read_or_refused() {
    let data = json!({
        "resource.exclusions": "- {apiGroups: ['*.io'], kinds: [A], clusters: ['https://*']}",
        "globalProjects": "- {projectName: a, labelSelector: \
            {matchExpressions: [{key: a, operator: In, values: [b]}]}}",
        "resource.customizations": "a/B: {ignoreDifferences: 'jsonPointers: [/a]'}",
        "applicationsetcontroller.namespaces": "a-*, /b/",
    });
    tandem_fuzz::values(&[data], |data| {
        configuration(data.clone(), data.clone())
            .all_faults()
            .count()
            == 0
    });
}
