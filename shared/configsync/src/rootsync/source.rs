//! The source that `spec.sourceType` selects, and how it resolves with the Secrets and ConfigMaps
//! that it names.

use std::time::Duration;

use tandem_manifest::{Object, Problem};
use tandem_source::git::{redact, same_repository};

use super::{
    GitStatus, HelmStatus, Location, OciStatus,
    git::{GitSpec, Upstream},
    helm::{HelmSpec, HelmUpstream},
    oci::{OciSpec, OciUpstream},
};

/// `spec.git`, `spec.helm` or `spec.oci`.
#[derive(Clone, Debug, PartialEq)]
pub enum SourceSpec {
    /// A folder in a repository.
    Git(GitSpec),
    /// A chart.
    Helm(HelmSpec),
    /// A folder in an image.
    Oci(OciSpec),
}

/// All that is needed to fetch a source.
#[derive(Clone, Debug, PartialEq)]
pub enum SourceUpstream {
    /// A repository, and the folder in it.
    Git(Upstream, String),
    /// A chart.
    Helm(HelmUpstream),
    /// An image.
    Oci(OciUpstream),
}

/// A Secret or ConfigMap in the RootSync's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    /// `Secret` or `ConfigMap`.
    pub kind: &'static str,
    /// Its name.
    pub name: String,
}

impl SourceSpec {
    /// The objects that [`upstream`](Self::upstream) reads.
    pub fn references(&self) -> Vec<Reference> {
        let (secrets, config_maps): (Vec<_>, Vec<_>) = match self {
            Self::Git(git) => (git.secret_names().collect(), Vec::new()),
            Self::Helm(helm) => (helm.login.secret_names(), helm.config_map_names()),
            Self::Oci(oci) => (oci.login.secret_names(), Vec::new()),
        };
        let mut references = Vec::new();
        for (kind, names) in [("Secret", secrets), ("ConfigMap", config_maps)] {
            references.extend(names.into_iter().map(|name| Reference {
                kind,
                name: name.into(),
            }));
        }
        references
    }

    /// Validates the spec against those of its [`references`](Self::references) that exist.
    pub fn upstream(&self, referenced: &[Object]) -> Result<SourceUpstream, Problem> {
        let (secrets, config_maps): (Vec<_>, Vec<_>) = referenced
            .iter()
            .cloned()
            .partition(|object| object.kind() == "Secret");
        Ok(match self {
            Self::Git(git) => SourceUpstream::Git(git.upstream(&secrets)?, git.dir.clone()),
            Self::Helm(helm) => SourceUpstream::Helm(helm.upstream(&secrets, &config_maps)?),
            Self::Oci(oci) => SourceUpstream::Oci(oci.upstream(&secrets)?),
        })
    }

    /// Whether both are likely to give the same objects.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Git(one), Self::Git(other)) => {
                same_repository(&one.repo, &other.repo) && one.dir == other.dir
            }
            (Self::Helm(one), Self::Helm(other)) => {
                one.chart == other.chart
                    && one.release_name == other.release_name
                    && one.release_namespace() == other.release_namespace()
            }
            (Self::Oci(one), Self::Oci(other)) => one.image == other.image && one.dir == other.dir,
            _ => false,
        }
    }

    /// Makes it name one commit, chart version or digest. A repository with signing keys is left as
    /// it is, since the signature may be a tag's.
    pub fn pin(&mut self, commit: &str) {
        match self {
            Self::Git(git) if git.signing_keys.is_some() => {}
            Self::Git(git) => git.revision = commit.into(),
            Self::Helm(helm) => helm.version = commit.into(),
            Self::Oci(oci) if oci.image.contains('@') => {}
            Self::Oci(oci) => oci.image = format!("{}@sha256:{commit}", oci.image.trim()),
        }
    }

    /// The source as the status shows it, with no credentials.
    pub fn location(&self) -> Location {
        let mut location = Location::default();
        let or = |value: &str, default: &str| if value.is_empty() { default } else { value }.into();
        match self {
            Self::Git(git) => {
                location.git_status = Some(GitStatus {
                    repo: redact(&git.repo),
                    revision: or(&git.revision, "HEAD"),
                    branch: git.branch.clone(),
                    dir: git.dir.clone(),
                });
            }
            Self::Helm(helm) => {
                location.helm_status = Some(HelmStatus {
                    repo: super::registry::without_login(&helm.repo),
                    chart: helm.chart.clone(),
                    version: or(&helm.version, "latest"),
                });
            }
            Self::Oci(oci) => {
                location.oci_status = Some(OciStatus {
                    image: super::registry::without_login(&oci.image),
                    dir: oci.dir.clone(),
                });
            }
        }
        location
    }
}

impl SourceUpstream {
    /// The time between polls.
    pub fn period(&self) -> Duration {
        match self {
            Self::Git(git, _) => git.period,
            Self::Helm(helm) => helm.period,
            Self::Oci(oci) => oci.period,
        }
    }
}

/// Reads a source's `period`. `None` if it is not a length of time.
pub(super) fn period(text: &str, default: Duration) -> Option<Duration> {
    if text.is_empty() {
        return Some(default);
    }
    let period = text.parse::<kube::core::Duration>().ok()?;
    if period.is_negative() {
        return None;
    }
    let period = Duration::from(period);
    // Config Sync's Go client writes an unset period as 0s.
    Some(if period.is_zero() { default } else { period })
}
