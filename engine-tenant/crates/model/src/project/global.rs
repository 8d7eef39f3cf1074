//! The effective project: an AppProject combined with the engine's configuration and with what it
//! inherits from global projects.

use std::{collections::BTreeMap, sync::Arc};

use kube::core::SelectorExt;
use tandem_manifest::{Problem, code};

use super::Project;
use crate::configuration::{CONFIG_MAP, Configuration, GLOBAL_PROJECTS};

/// Each parsed AppProject before inheritance, or why it is invalid, by name.
pub type ParsedProjects = BTreeMap<String, Result<Project, Vec<Problem>>>;

impl Project {
    /// The effective project under a configuration. It allows nothing if that has a fault, or if a
    /// global project that selects it is missing or invalid, since either may hold a restriction.
    pub fn with_configuration(
        &self,
        configuration: &Arc<Configuration>,
        parsed: &ParsedProjects,
    ) -> Result<Self, Vec<Problem>> {
        if !configuration.faults().is_empty() {
            return Err(configuration.faults().to_vec());
        }
        let mut project = Self {
            configuration: configuration.clone(),
            ..self.clone()
        };
        for (name, selector) in &configuration.global_projects {
            if *name == self.name || !selector.matches(&self.labels) {
                continue;
            }
            let fault = match parsed.get(name) {
                Some(Ok(global)) => {
                    project.inherit(global);
                    continue;
                }
                Some(Err(_)) => "is invalid",
                None => "does not exist",
            };
            let message = format!(
                "{GLOBAL_PROJECTS} in {CONFIG_MAP} makes project '{}' inherit from '{name}', \
                 which {fault}; ask the platform team",
                self.name
            );
            return Err(vec![Problem::new(code::UNREADABLE_SETTING, message)]);
        }
        Ok(project)
    }

    /// Appends the global project's entries to the same lists as Argo CD does.
    fn inherit(&mut self, global: &Self) {
        let own = Arc::make_mut(&mut self.spec);
        let inherited = &global.spec;
        own.source_repos.extend_from_slice(&inherited.source_repos);
        own.destinations.extend_from_slice(&inherited.destinations);
        own.destination_service_accounts
            .extend_from_slice(&inherited.destination_service_accounts);
        own.cluster_resource_whitelist
            .extend_from_slice(&inherited.cluster_resource_whitelist);
        own.cluster_resource_blacklist
            .extend_from_slice(&inherited.cluster_resource_blacklist);
        own.namespace_resource_blacklist
            .extend_from_slice(&inherited.namespace_resource_blacklist);
        if let Some(kinds) = &inherited.namespace_resource_whitelist
            && !kinds.is_empty()
        {
            own.namespace_resource_whitelist
                .get_or_insert_default()
                .extend_from_slice(kinds);
        }
        for window in &global.windows {
            self.windows.push(window.inherited_from(&global.name));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tandem_manifest::{Object, ObjectId};

    use super::{super::tests::at, *};
    use crate::{appproject::AppProject, configuration::tests::configuration, repo_url::RepoUrl};

    fn effective(labels: Value, global: Option<Value>) -> Result<Project, Vec<Problem>> {
        let parse = |name: &str, spec| {
            Project::parse(
                &AppProject::new(Object(
                    json!({"metadata": {"name": name, "labels": labels}, "spec": spec}),
                )),
                "argocd",
            )
        };
        let parsed =
            ParsedProjects::from_iter(global.map(|spec| ("base".into(), parse("base", spec))));
        let entries = "- {projectName: base, labelSelector: {matchLabels: {tier: prod}}}";
        let own = parse(
            "shop",
            json!({"destinations": [{"server": "*", "namespace": "*"}]}),
        )?;
        own.with_configuration(
            &configuration(json!({GLOBAL_PROJECTS: entries}), json!({})),
            &parsed,
        )
    }

    #[test]
    fn a_selected_project_inherits_a_global_projects_grants_and_restrictions() {
        let global = json!({
            "sourceRepos": ["https://example.com/*"],
            "destinations": [{"server": "*", "namespace": "!kube-system"}],
            "namespaceResourceWhitelist": [{"group": "", "kind": "*"}],
            "namespaceResourceBlacklist": [{"group": "", "kind": "Secret"}],
            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
            "clusterResourceBlacklist": [{"group": "*", "kind": "Node"}],
            "destinationServiceAccounts": [
                {"server": "*", "namespace": "*", "defaultServiceAccount": "deployer"},
            ],
            "syncWindows": [
                {"kind": "deny", "schedule": "* * * * *", "duration": "1h", "applications": ["*"]},
            ],
        });
        for (tier, inherits) in [("prod", true), ("dev", false)] {
            let project = effective(json!({"tier": tier}), Some(global.clone())).unwrap();
            let permits = |group, kind, namespace| {
                project
                    .permits_object(at("shop"), &ObjectId::new(group, kind, namespace, "a"))
                    .is_ok()
            };
            assert!(permits("", "ConfigMap", "shop") && !permits("", "Node", ""));
            let closed = project
                .check_sync_windows("web", at("shop"), false, Default::default())
                .closed;
            let inherited = [
                project
                    .permits_repo(&RepoUrl::parse("https://example.com/web").unwrap())
                    .is_ok(),
                project.permits_destination(at("kube-system")).is_err(),
                !permits("apps", "Deployment", "shop"),
                !permits("", "Secret", "shop"),
                permits("", "PersistentVolume", ""),
                project.service_account(at("shop")).unwrap().is_some(),
                closed.is_some_and(|why| {
                    why.message
                        .contains("spec.syncWindows[0] of the global project 'base'")
                }),
            ];
            assert_eq!(inherited, [inherits; 7], "{tier}");
        }
    }

    #[test]
    fn a_global_project_that_is_missing_or_invalid_stops_only_those_that_it_selects() {
        for (global, expected) in [
            (None, "does not exist"),
            (Some(json!({"syncWindow": []})), "is invalid"),
        ] {
            assert!(
                effective(json!({"tier": "prod"}), global.clone()).unwrap_err()[0]
                    .message
                    .contains(expected)
            );
            assert!(effective(json!({}), global).is_ok());
        }
    }
}
