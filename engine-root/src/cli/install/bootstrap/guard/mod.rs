//! Proves on the user's own cluster that the guard denies what it should.
//!
//! It impersonates the cluster's tenants, with the permissions that they really have. Every request
//! is a dry run, so nothing is stored even where the guard fails.

mod probes;
mod verdict;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use http::{HeaderValue, Method, header::CONTENT_TYPE};
use serde_json::Value;
use tandem_manifest::{Object, Owner, printable};
use tandem_service::cli::{print_line, print_note};
use tandem_sync::Cluster;
use tokio::time::{Instant, sleep};

use self::{
    probes::{Caller, POLICIES, Probe, Role},
    verdict::{Report, Response, Verdict, verdict},
};

const CONCURRENCY: usize = 16;
/// An API server reloads its admission policies once a second.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
/// How long a new policy or binding may take to have effect.
const GRACE: Duration = Duration::from_secs(10);

pub struct GuardCheck {
    cluster: Cluster,
    /// It impersonates nobody by itself, since the API server would add that user's groups.
    client: kube::Client,
    /// The guard's objects before the sync.
    before: Vec<Object>,
}

impl GuardCheck {
    /// Call it before the sync.
    pub async fn new(cluster: &Cluster, mut config: kube::Config) -> Result<Self> {
        config.auth_info.impersonate = None;
        config.auth_info.impersonate_groups = None;
        Ok(Self {
            cluster: cluster.clone(),
            client: Cluster::new(config)?.client(),
            before: guard_objects(cluster).await?,
        })
    }

    /// Prints the result, and returns false if the cluster has tenants and no proven guard.
    pub async fn run(&self) -> Result<bool> {
        let Some(probes) = self.probes().await? else {
            print_note("The cluster has no tenants, so the guard is not checked");
            return Ok(true);
        };
        let objects = guard_objects(&self.cluster).await?;
        let specs =
            |objects: &[Object]| Vec::from_iter(objects.iter().map(|it| it.0["spec"].clone()));
        // The old policies would pass in place of the new ones.
        if !self.before.is_empty() && specs(&self.before) != specs(&objects) {
            sleep(2 * RELOAD_INTERVAL).await;
        }
        let missing = missing_objects(&objects);
        let patience = if missing.is_empty() {
            GRACE
        } else {
            Duration::ZERO
        };
        let mut report = self.send_until_passed(probes, patience).await?;
        report.failures.splice(..0, missing);
        for warning in &report.warnings {
            print_note(format_args!("warning: {}", printable(warning)));
        }
        if report.failures.is_empty() {
            let denied = report.denied;
            print_line(format_args!(
                "The guard denied {denied} dry runs, as it should"
            ))?;
            return Ok(true);
        }
        print_line("The guard failed its check:")?;
        for failure in &report.failures {
            print_line(format_args!("  {}", printable(failure)))?;
        }
        print_line(
            "Compare the repository's guard/ with what `engine-root init` writes, and check who \
             has the verbs bypass and own.",
        )?;
        Ok(false)
    }

    /// `None` if root has installed neither a tenant nor the tenant engine.
    async fn probes(&self) -> Result<Option<Vec<Probe>>> {
        let rbac = "rbac.authorization.k8s.io/v1";
        let mut bindings = root_owned(&self.cluster, rbac, "RoleBinding").await?;
        bindings.retain(|binding| Role::of(binding).is_some());
        if bindings.is_empty() {
            return Ok(None);
        }
        let projects = root_owned(&self.cluster, "argoproj.io/v1alpha1", "AppProject").await?;
        let mut probes = Vec::new();
        for binding in &bindings {
            let project = projects
                .iter()
                .find(|it| it.namespace() == binding.namespace());
            probes.extend(probes::for_binding(binding, project));
        }
        let exempt = self.exempt_people(&probes).await?;
        probes.retain(|probe| !exempt.contains(&probe.caller));
        probes.push(probes::for_stranger());
        Ok(Some(probes))
    }

    /// A cluster admin may also be a tenant's member.
    async fn exempt_people(&self, probes: &[Probe]) -> Result<BTreeSet<Caller>> {
        let people: BTreeSet<_> = probes
            .iter()
            .map(|probe| probe.caller.clone())
            .filter(|caller| !matches!(caller, Caller::ServiceAccount { .. }))
            .collect();
        let reviews = people.into_iter().map(probes::bypass).collect();
        let mut exempt = BTreeSet::new();
        for (Probe { caller, .. }, verdict) in self.send_all(reviews).await? {
            if verdict == Verdict::Failed {
                let warning = format!("{caller} has the verb bypass, so it is not confined");
                print_note(format_args!("warning: {}", printable(&warning)));
                exempt.insert(caller);
            }
        }
        Ok(exempt)
    }

    /// Repeats the probes that have not passed, for as long as the report has failures.
    async fn send_until_passed(&self, probes: Vec<Probe>, patience: Duration) -> Result<Report> {
        let mut results = self.send_all(probes).await?;
        let deadline = Instant::now() + patience;
        loop {
            let report = Report::of(&results);
            if report.failures.is_empty() || Instant::now() >= deadline {
                return Ok(report);
            }
            sleep(RELOAD_INTERVAL).await;
            let again = results.extract_if(.., |(_, verdict)| *verdict != Verdict::Passed);
            let again = again.map(|(probe, _)| probe).collect();
            results.extend(self.send_all(again).await?);
        }
    }

    async fn send_all(&self, probes: Vec<Probe>) -> Result<Vec<(Probe, Verdict)>> {
        let judge = async |probe: Probe| {
            let verdict = verdict(probe.expected, self.send(&probe).await?);
            Ok((probe, verdict))
        };
        let results = stream::iter(probes).map(judge).buffered(CONCURRENCY);
        results.try_collect().await
    }

    async fn send(&self, probe: &Probe) -> Result<Response> {
        let content_type = match probe.method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let mut request = http::Request::builder()
            .method(&probe.method)
            .uri(format!("{}?dryRun=All", probe.path))
            .header(CONTENT_TYPE, content_type)
            .header("Impersonate-User", header_value(&probe.caller.user())?);
        if let Caller::Group(group) = &probe.caller {
            request = request.header("Impersonate-Group", header_value(group)?);
        }
        // A DELETE has no body, because the API server would then ignore `dryRun` in the query.
        let body = probe
            .body
            .as_ref()
            .map(Value::to_string)
            .unwrap_or_default();
        match self
            .client
            .request::<Value>(request.body(body.into())?)
            .await
        {
            Ok(answer) => Ok(Response::Accepted {
                is_allowed: answer["status"]["allowed"] == true,
            }),
            Err(kube::Error::Api(status)) => Ok(Response::Refused {
                code: status.code,
                message: status.message,
            }),
            Err(error) => bail!(error),
        }
    }
}

/// A name need not be ASCII.
fn header_value(name: &str) -> Result<HeaderValue> {
    HeaderValue::from_bytes(name.as_bytes()).with_context(|| format!("cannot impersonate {name:?}"))
}

const KINDS: [&str; 2] = [
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
];

/// Those of the guard's policies and bindings that exist.
async fn guard_objects(cluster: &Cluster) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for kind in KINDS {
        objects.extend(list(cluster, "admissionregistration.k8s.io/v1", kind, "").await?);
    }
    objects.retain(|object| POLICIES.contains(&object.name()));
    Ok(objects)
}

fn missing_objects(found: &[Object]) -> Vec<String> {
    let mut missing = Vec::new();
    for name in POLICIES {
        let exists = |kind: &&str| {
            found
                .iter()
                .any(|it| it.kind() == *kind && it.name() == name)
        };
        let kind = KINDS.iter().find(|kind| !exists(kind));
        missing.extend(kind.map(|kind| format!("{kind} {name} is missing")));
    }
    missing
}

async fn root_owned(cluster: &Cluster, api_version: &str, kind: &str) -> Result<Vec<Object>> {
    let label = format!("{}=root", tandem_manifest::ownership::ENGINE_LABEL);
    let mut objects = list(cluster, api_version, kind, &label).await?;
    objects.retain(|it| matches!(Owner::of(it), Some(Owner::Root(_))) && !it.is_terminating());
    Ok(objects)
}

/// A kind that the cluster does not serve has no objects.
async fn list(
    cluster: &Cluster,
    api_version: &str,
    kind: &str,
    labels: &str,
) -> Result<Vec<Object>> {
    let listed = async {
        let kind = cluster.kind(api_version, kind).await?;
        cluster.list(&kind, "", labels).await
    };
    match listed.await {
        Err(tandem_sync::Error::UnknownKind { .. }) => Ok(Vec::new()),
        other => other.with_context(|| format!("cannot list {kind} objects")),
    }
}
