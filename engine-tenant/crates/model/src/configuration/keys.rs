//! What Tandem does with each key of Argo CD's two ConfigMaps. `docs/reference/settings.md` has the
//! same table.

use Support::{Ignored, Partial, Strictest, Supported};

use super::{CONFIG_MAP, PARAMETERS};

/// How a key is treated, with what an operator needs to know of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    /// It is fully supported.
    Supported,
    /// Only some of its values are supported.
    Partial(&'static str),
    /// It is ignored, and Tandem behaves as if it had its strictest value.
    Strictest(&'static str),
    /// It is ignored.
    Ignored(&'static str),
}

/// Space-separated keys, in which `*` matches any text. The first matching row is used.
type Row = (&'static str, Support);

/// The note on all keys with one of Argo CD's prefixes that no other row names.
const TUNING: &str = "it tunes one of Argo CD's processes";
/// A key that is at most this many edits from a supported one is treated as a typo.
const MAX_TYPO_DISTANCE: usize = 3;

const SETTINGS: &[Row] = &[
    (
        "resource.exclusions resource.inclusions globalProjects cluster.inClusterEnabled",
        Supported,
    ),
    (
        "resource.customizations.ignoreDifferences.* resource.customizations.health.*",
        Supported,
    ),
    (
        "helm.enable kustomize.enable helm.valuesFileSchemes",
        Supported,
    ),
    (
        "application.sync.impersonation.enabled application.sync.impersonation.enforced",
        Supported,
    ),
    (
        "url oidc.config users.session.duration resource.sensitive.mask.annotations",
        Supported,
    ),
    (
        "server.rbac.rollback.enforce.enable \
         server.rbac.disableApplicationFineGrainedRBACInheritance",
        Supported,
    ),
    (
        "resource.customizations",
        Partial("only ignoreDifferences and health.lua are read"),
    ),
    (
        "timeout.reconciliation",
        Partial("0 turns Applications' polling off; --poll sets any other period"),
    ),
    (
        "resource.compareoptions",
        Strictest("status and aggregated roles' rules are never compared"),
    ),
    (
        "resource.respectRBAC",
        Strictest(
            "only the kinds that Applications declare are watched, with those Applications' \
             permissions",
        ),
    ),
    (
        "application.sync.requireOverridePrivilegeForRevisionSync",
        Strictest("syncing another revision requires the override permission"),
    ),
    (
        "jsonnet.enable configManagementPlugins",
        Strictest("Jsonnet and plugins are refused"),
    ),
    (
        "admin.enabled accounts.* passwordPattern users.anonymous.enabled",
        Strictest("there are no local or anonymous users"),
    ),
    (
        "oidc.tls.insecure.skip.verify",
        Strictest("the provider's certificate is checked"),
    ),
    (
        "server.rbac.log.enforce.enable",
        Strictest("reading logs requires its own permission"),
    ),
    (
        "exec.* extension.config* statusbadge.*",
        Strictest("there is no terminal, extension or badge"),
    ),
    (
        "application.allowedNodeLabels",
        Strictest("Nodes are not shown"),
    ),
    (
        "dex.* additionalUrls",
        Ignored("single sign-on uses url and oidc.config"),
    ),
    (
        "repositories repository.credentials helm.repositories",
        Ignored("declare repositories in Secrets"),
    ),
    (
        "application.instanceLabelKey application.resourceTrackingMethod installationID",
        Ignored("objects are tracked by annotation, and only those in an inventory are pruned"),
    ),
    (
        "kustomize.buildOptions* kustomize.path.* kustomize.version.*",
        Ignored("there is one Kustomize, with fixed options"),
    ),
    (
        "resource.customizations.actions.*",
        Ignored("actions are built in, and RBAC controls them"),
    ),
    (
        "resource.customizations.useOpenLibs.*",
        Ignored("every health check has the same libraries"),
    ),
    (
        "resource.customizations.knownTypeFields.*",
        Ignored("the API server's dry run compares values"),
    ),
    (
        "resource.customizations.ignoreResourceUpdates.* resource.ignoreResourceUpdatesEnabled \
         timeout.*",
        Ignored("it tunes Argo CD's controller"),
    ),
    (
        "resource.includeEventLabelKeys resource.excludeEventLabelKeys",
        Ignored("Events carry no Application's labels"),
    ),
    ("webhook.*", Ignored("webhooks have fixed limits")),
    (
        "sourceHydrator.* commit.author.*",
        Ignored("nothing is written to Git"),
    ),
    (
        "ui.* help.* ga.* *.links resource.customLabels server.maxPodLogsToRender",
        Ignored("it customises Argo CD's web UI"),
    ),
];

const COMMAND_PARAMETERS: &[Row] = &[
    (
        "application.namespaces applicationsetcontroller.namespaces",
        Supported,
    ),
    (
        "applicationsetcontroller.policy applicationsetcontroller.enable.policy.override",
        Supported,
    ),
    (
        "applicationsetcontroller.global.preserved.annotations \
         applicationsetcontroller.global.preserved.labels",
        Supported,
    ),
    (
        "applicationsetcontroller.dryrun applicationsetcontroller.enable.new.git.file.globbing",
        Supported,
    ),
    (
        "applicationsetcontroller.enable.git.submodule reposerver.enable.git.submodule",
        Supported,
    ),
    ("server.sync.replace.allowed", Supported),
    (
        "applicationsetcontroller.*.scm.providers \
         applicationsetcontroller.enable.tokenref.strict.mode applicationsetcontroller.scm.*",
        Strictest("the scmProvider and pullRequest generators are refused"),
    ),
    (
        "applicationsetcontroller.enable.progressive.syncs",
        Strictest("a set's RollingSync steps always apply"),
    ),
    (
        "reposerver.allow.oob.symlinks",
        Strictest("no symlink may point outside its repository"),
    ),
    (
        "reposerver.include.hidden.directories",
        Strictest("a directories generator skips hidden folders"),
    ),
    (
        "reposerver.oci.layer.media.types reposerver.plugin.*",
        Strictest("plugins, and OCI sources other than charts, are refused"),
    ),
    (
        "notificationscontroller.selfservice.enabled",
        Strictest("only the platform declares notification services"),
    ),
    (
        "server.disable.auth server.enable.proxy.extension",
        Strictest("every caller must log in, and there is no extension"),
    ),
    (
        "hydrator.enabled commit.server commitserver.*",
        Strictest("nothing is written to Git"),
    ),
    (
        "controller.sync.timeout.seconds",
        Ignored("--wait-timeout limits each wait of a sync"),
    ),
    (
        "controller.sync.wave.delay.seconds",
        Ignored("a wave starts when the one before is healthy"),
    ),
    (
        "controller.self.heal.*",
        Ignored("self-heal has its own backoff"),
    ),
    (
        "controller.diff.server.side",
        Ignored("the API server's dry run compares values"),
    ),
    (
        "controller.ignore.normalizer.jq.timeout reposerver.*.size",
        Ignored("Tandem has its own limits"),
    ),
    (
        "server.insecure server.tls.* server.basehref server.rootpath",
        Ignored("the flags of `run` set up the listener"),
    ),
    (
        "server.x.frame.options server.content.security.policy server.api.content.types",
        Ignored("the headers are fixed"),
    ),
    (
        "applicationsetcontroller.* controller.* dexserver.* log.* notificationscontroller.* \
         otlp.* redis.* repo.server reposerver.* server.*",
        Ignored(TUNING),
    ),
];

/// The rows of each ConfigMap.
pub const TABLE: [(&str, &[Row]); 2] = [(CONFIG_MAP, SETTINGS), (PARAMETERS, COMMAND_PARAMETERS)];

/// How a key is supported; `None` if Argo CD has no such key.
pub fn support(config_map: &str, key: &str) -> Option<Support> {
    let matches = |pattern: &str| match pattern.split_once('*') {
        Some((start, end)) => key
            .strip_prefix(start)
            .is_some_and(|rest| rest.ends_with(end)),
        None => pattern == key,
    };
    let (_, rows) = TABLE.iter().find(|(name, _)| *name == config_map)?;
    rows.iter()
        .find(|(patterns, _)| patterns.split(' ').any(matches))
        .map(|(_, support)| *support)
}

/// The ConfigMap and the supported key that `key` may be a typo for.
fn nearest_supported(key: &str) -> Option<(&'static str, &'static str)> {
    let mut supported = Vec::new();
    for (config_map, rows) in TABLE {
        for (patterns, support) in rows {
            if *support == Supported {
                supported.extend(patterns.split(' ').map(|known| (config_map, known)));
            }
        }
    }
    let distance =
        |known: &str| strsim::damerau_levenshtein(&key.to_lowercase(), &known.to_lowercase());
    supported
        .into_iter()
        .filter(|(_, known)| distance(known) <= MAX_TYPO_DISTANCE.min(known.len() / 4))
        .min_by_key(|(_, known)| distance(known))
}

/// The warning for an operator who has set a key; `None` if the key is fully supported.
pub fn warning(config_map: &str, key: &str) -> Option<String> {
    let support = support(config_map, key);
    if matches!(support, None | Some(Ignored(TUNING)))
        && let Some((right_config_map, meant)) = nearest_supported(key)
    {
        return Some(format!(
            "{key} in {config_map} has no effect; if you meant {meant} in {right_config_map}, \
             correct it"
        ));
    }
    let explanation = match support {
        Some(Supported) => return None,
        Some(Partial(note)) => format!("is partly supported: {note}"),
        Some(Strictest(note) | Ignored(note)) => format!("is not read: {note}"),
        None => "is not read: Tandem does not know this setting".into(),
    };
    Some(format!("{key} in {config_map} {explanation}"))
}
