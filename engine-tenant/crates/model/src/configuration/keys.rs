//! What Tandem does with each key of Argo CD's two ConfigMaps. `docs/reference/settings.md` has the
//! same table.

use Class::{Always, Honoured, Partly, Unread};

use super::{CONFIG_MAP, PARAMETERS};

/// How a key is treated, with what an operator needs to know of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// It has its effect.
    Honoured,
    /// Some of its values have their effect.
    Partly(&'static str),
    /// It is not read, and Tandem behaves as under its strictest value.
    Always(&'static str),
    /// It is not read.
    Unread(&'static str),
}

/// Keys with spaces between them, in which `*` stands for any text. The first row that matches
/// counts.
type Row = (&'static str, Class);

/// The note on all keys with one of Argo CD's prefixes that no other row names.
const TUNING: &str = "it tunes one of Argo CD's processes";
/// A key that is this many edits from an honoured one is taken for a slip.
const SLIP: usize = 3;

const SETTINGS: &[Row] = &[
    (
        "resource.exclusions resource.inclusions globalProjects cluster.inClusterEnabled",
        Honoured,
    ),
    (
        "resource.customizations.ignoreDifferences.* resource.customizations.health.*",
        Honoured,
    ),
    (
        "helm.enable kustomize.enable helm.valuesFileSchemes",
        Honoured,
    ),
    (
        "application.sync.impersonation.enabled application.sync.impersonation.enforced",
        Honoured,
    ),
    (
        "url oidc.config users.session.duration resource.sensitive.mask.annotations",
        Honoured,
    ),
    (
        "server.rbac.rollback.enforce.enable \
         server.rbac.disableApplicationFineGrainedRBACInheritance",
        Honoured,
    ),
    (
        "resource.customizations",
        Partly("only ignoreDifferences and health.lua are read"),
    ),
    (
        "timeout.reconciliation",
        Partly("0 turns Applications' polling off; --poll sets any other period"),
    ),
    (
        "resource.compareoptions",
        Always("status and aggregated roles' rules are never compared"),
    ),
    (
        "resource.respectRBAC",
        Always("only the kinds that Applications declare are watched, with their own rights"),
    ),
    (
        "application.sync.requireOverridePrivilegeForRevisionSync",
        Always("another revision takes the right to override"),
    ),
    (
        "jsonnet.enable configManagementPlugins",
        Always("Jsonnet and plugins are refused"),
    ),
    (
        "admin.enabled accounts.* passwordPattern users.anonymous.enabled",
        Always("there are no local or anonymous users"),
    ),
    (
        "oidc.tls.insecure.skip.verify",
        Always("the provider's certificate is checked"),
    ),
    (
        "server.rbac.log.enforce.enable",
        Always("logs take a right of their own"),
    ),
    (
        "exec.* extension.config* statusbadge.*",
        Always("there is no terminal, extension or badge"),
    ),
    (
        "application.allowedNodeLabels",
        Always("Nodes are not shown"),
    ),
    (
        "dex.* additionalUrls",
        Unread("single sign-on takes url and oidc.config"),
    ),
    (
        "repositories repository.credentials helm.repositories",
        Unread("declare repositories in Secrets"),
    ),
    (
        "application.instanceLabelKey application.resourceTrackingMethod installationID",
        Unread("objects are tracked by annotation, and only those in an inventory are pruned"),
    ),
    (
        "kustomize.buildOptions* kustomize.path.* kustomize.version.*",
        Unread("there is one Kustomize, with fixed options"),
    ),
    (
        "resource.customizations.actions.*",
        Unread("actions are built in, and roles govern them"),
    ),
    (
        "resource.customizations.useOpenLibs.*",
        Unread("every health check has the same libraries"),
    ),
    (
        "resource.customizations.knownTypeFields.*",
        Unread("the API server's dry run compares values"),
    ),
    (
        "resource.customizations.ignoreResourceUpdates.* resource.ignoreResourceUpdatesEnabled \
         timeout.*",
        Unread("it tunes Argo CD's controller"),
    ),
    (
        "resource.includeEventLabelKeys resource.excludeEventLabelKeys",
        Unread("Events carry no Application's labels"),
    ),
    ("webhook.*", Unread("webhooks have fixed limits")),
    (
        "sourceHydrator.* commit.author.*",
        Unread("nothing is written to Git"),
    ),
    (
        "ui.* help.* ga.* *.links resource.customLabels server.maxPodLogsToRender",
        Unread("it shapes Argo CD's own pages"),
    ),
];

const COMMAND_PARAMETERS: &[Row] = &[
    (
        "application.namespaces applicationsetcontroller.namespaces",
        Honoured,
    ),
    (
        "applicationsetcontroller.policy applicationsetcontroller.enable.policy.override",
        Honoured,
    ),
    (
        "applicationsetcontroller.global.preserved.annotations \
         applicationsetcontroller.global.preserved.labels",
        Honoured,
    ),
    (
        "applicationsetcontroller.dryrun applicationsetcontroller.enable.new.git.file.globbing",
        Honoured,
    ),
    (
        "applicationsetcontroller.enable.git.submodule reposerver.enable.git.submodule",
        Honoured,
    ),
    ("server.sync.replace.allowed", Honoured),
    (
        "applicationsetcontroller.*.scm.providers \
         applicationsetcontroller.enable.tokenref.strict.mode applicationsetcontroller.scm.*",
        Always("the scmProvider and pullRequest generators are refused"),
    ),
    (
        "applicationsetcontroller.enable.progressive.syncs",
        Always("a set's RollingSync steps hold"),
    ),
    (
        "reposerver.allow.oob.symlinks",
        Always("no link may leave its repository"),
    ),
    (
        "reposerver.include.hidden.directories",
        Always("a directories generator passes over hidden folders"),
    ),
    (
        "reposerver.oci.layer.media.types reposerver.plugin.*",
        Always("plugins, and OCI sources but charts, are refused"),
    ),
    (
        "notificationscontroller.selfservice.enabled",
        Always("only the platform declares notification services"),
    ),
    (
        "server.disable.auth server.enable.proxy.extension",
        Always("every caller signs in, and there is no extension"),
    ),
    (
        "hydrator.enabled commit.server commitserver.*",
        Always("nothing is written to Git"),
    ),
    (
        "controller.sync.timeout.seconds",
        Unread("--wait-timeout limits each wait of a sync"),
    ),
    (
        "controller.sync.wave.delay.seconds",
        Unread("a wave starts when the one before is healthy"),
    ),
    (
        "controller.self.heal.*",
        Unread("self-heal has its own pace"),
    ),
    (
        "controller.diff.server.side",
        Unread("the API server's dry run compares values"),
    ),
    (
        "controller.ignore.normalizer.jq.timeout reposerver.*.size",
        Unread("Tandem has its own limits"),
    ),
    (
        "server.insecure server.tls.* server.basehref server.rootpath",
        Unread("the flags of `run` set up the listener"),
    ),
    (
        "server.x.frame.options server.content.security.policy server.api.content.types",
        Unread("the headers are fixed"),
    ),
    (
        "applicationsetcontroller.* controller.* dexserver.* log.* notificationscontroller.* \
         otlp.* redis.* repo.server reposerver.* server.*",
        Unread(TUNING),
    ),
];

/// The rows of each ConfigMap.
pub const TABLE: [(&str, &[Row]); 2] = [(CONFIG_MAP, SETTINGS), (PARAMETERS, COMMAND_PARAMETERS)];

/// The class of a key; `None` if Argo CD has no such key.
pub fn class(config_map: &str, key: &str) -> Option<Class> {
    let matches = |pattern: &str| match pattern.split_once('*') {
        Some((start, end)) => key
            .strip_prefix(start)
            .is_some_and(|rest| rest.ends_with(end)),
        None => pattern == key,
    };
    let (_, rows) = TABLE.iter().find(|(name, _)| *name == config_map)?;
    rows.iter()
        .find(|(patterns, _)| patterns.split(' ').any(matches))
        .map(|(_, class)| *class)
}

/// The honoured key that `key` may be a slip for, with its ConfigMap.
fn nearest_honoured(key: &str) -> Option<(&'static str, &'static str)> {
    let honoured = TABLE.iter().flat_map(|(name, rows)| {
        let rows = rows.iter().filter(|(_, class)| *class == Honoured);
        rows.flat_map(|(patterns, _)| patterns.split(' '))
            .map(|known| (*name, known))
    });
    let distance =
        |known: &str| strsim::damerau_levenshtein(&key.to_lowercase(), &known.to_lowercase());
    honoured
        .filter(|(_, known)| distance(known) <= SLIP.min(known.len() / 4))
        .min_by_key(|(_, known)| distance(known))
}

/// What to tell an operator who has set a key; `None` if it is honoured.
pub fn notice(config_map: &str, key: &str) -> Option<String> {
    let class = class(config_map, key);
    if matches!(class, None | Some(Unread(TUNING)))
        && let Some((place, meant)) = nearest_honoured(key)
    {
        return Some(format!(
            "{key} in {config_map} has no effect; if you meant {meant} in {place}, correct it"
        ));
    }
    let verdict = match class {
        Some(Honoured) => return None,
        Some(Partly(note)) => format!("is honoured in part: {note}"),
        Some(Always(note) | Unread(note)) => format!("is not read: {note}"),
        None => "is not read: it is no setting that Tandem knows".into(),
    };
    Some(format!("{key} in {config_map} {verdict}"))
}
