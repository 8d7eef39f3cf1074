//! Which kinds a server has. Each API version is read when first needed, so a dead aggregated API
//! affects only its own kinds, and scope is never guessed.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Deserialize;
use tandem_manifest::api_group;
use url::form_urlencoded::byte_serialize;

use super::{Cluster, parse, transport::Call};
use crate::Error;

/// For this long, a kind that is missing or an API that fails is not requested again.
const MISS_KEPT: Duration = Duration::from_millis(200);
/// Manifests can name any number of API versions that do not exist.
const VERSIONS_KEPT: usize = 2000;

/// A kind at one API version, as the server serves it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    /// Such as `apps/v1`.
    pub api_version: String,
    /// Such as `Deployment`.
    pub kind: String,
    /// Such as `deployments`.
    pub plural: String,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// Whether discovery shows a `status` subresource.
    pub has_status: bool,
}

impl Kind {
    /// A namespaced kind that needs no discovery, being built in or the engine's own.
    pub fn namespaced(api_version: &str, kind: &str, plural: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            plural: plural.into(),
            namespaced: true,
            has_status: false,
        }
    }

    /// Its API group.
    pub fn group(&self) -> &str {
        api_group(&self.api_version)
    }

    /// Its name for `kubectl` and `kubectl auth can-i`, such as `deployments.apps`.
    pub fn resource(&self) -> String {
        if self.group().is_empty() {
            self.plural.clone()
        } else {
            format!("{}.{}", self.plural, self.group())
        }
    }

    /// The path of the collection, in all namespaces if `namespace` is empty.
    pub(crate) fn path(&self, namespace: &str) -> Result<String, Error> {
        let base = version_path(&self.api_version)?;
        if self.namespaced && !namespace.is_empty() {
            return Ok(format!(
                "{base}/namespaces/{}/{}",
                segment(namespace)?,
                self.plural
            ));
        }
        Ok(format!("{base}/{}", self.plural))
    }

    /// The escaped path of one object.
    pub fn object_path(&self, namespace: &str, name: &str) -> Result<String, Error> {
        if self.namespaced {
            segment(namespace)?;
        }
        Ok(format!("{}/{}", self.path(namespace)?, segment(name)?))
    }
}

/// Names come from manifests, so none may reach another path than its own.
fn segment(name: &str) -> Result<String, Error> {
    if matches!(name, "" | "." | "..") || name.contains(['/', '%']) {
        return Err(Error::BadName(name.into()));
    }
    Ok(byte_serialize(name.as_bytes())
        .collect::<String>()
        .replace('+', "%20"))
}

fn version_path(api_version: &str) -> Result<String, Error> {
    Ok(match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", segment(group)?, segment(version)?),
        None => format!("/api/{}", segment(api_version)?),
    })
}

#[derive(Default)]
pub(super) struct Discovery(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Version>>>>>);

struct Version {
    read_at: Instant,
    kinds: Result<Vec<Arc<Kind>>, Error>,
}

#[derive(Deserialize)]
struct ResourceList {
    resources: Option<Vec<Resource>>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
}

impl Cluster {
    /// Finds a kind. Only [`Error::UnknownKind`] means that the server does not have it.
    pub async fn kind(&self, api_version: &str, kind: &str) -> Result<Arc<Kind>, Error> {
        let slot = {
            let mut versions = self.server.discovery.0.lock();
            if versions.len() > VERSIONS_KEPT {
                versions.clear();
            }
            versions.entry(api_version.into()).or_default().clone()
        };
        let find = |version: &Version| {
            let kinds = version.kinds.as_ref().map_err(Clone::clone)?;
            let found = kinds.iter().find(|found| found.kind == kind);
            found.cloned().ok_or_else(|| Error::UnknownKind {
                api_version: api_version.into(),
                kind: kind.into(),
            })
        };
        let mut slot = slot.lock().await;
        if let Some(version) = &*slot {
            let found = find(version);
            if found.is_ok() || version.read_at.elapsed() < MISS_KEPT {
                return found;
            }
        }
        let kinds = Box::pin(self.kinds(api_version)).await;
        find(slot.insert(Version {
            read_at: Instant::now(),
            kinds,
        }))
    }

    /// Like [`Cluster::kind`], but takes another version of the group if this one is no longer
    /// served.
    pub async fn kind_in_any_version(
        &self,
        api_version: &str,
        kind: &str,
    ) -> Result<Arc<Kind>, Error> {
        let missing = match self.kind(api_version, kind).await {
            Err(missing @ Error::UnknownKind { .. }) => missing,
            other => return other,
        };
        let Some((group, _)) = api_version.split_once('/') else {
            return Err(missing);
        };
        let response = match Box::pin(self.get_path(&format!("/apis/{}", segment(group)?))).await {
            Err(error) if error.is_not_found() => return Err(missing),
            other => other?,
        };
        for version in response["versions"].as_array().into_iter().flatten() {
            let version = version["groupVersion"].as_str().unwrap_or(api_version);
            match self.kind(version, kind).await {
                Err(Error::UnknownKind { .. }) => {}
                other => return other,
            }
        }
        Err(missing)
    }

    /// Reads afresh all the kinds of one API version. It uses the engine's own account, because all
    /// accounts share the result.
    pub async fn kinds(&self, api_version: &str) -> Result<Vec<Arc<Kind>>, Error> {
        let own = self.without_impersonation();
        let list: ResourceList = match own.send(Call::get(version_path(api_version)?)).await {
            Err(error) if error.is_not_found() => return Ok(Vec::new()),
            other => parse(&other?)?,
        };
        let (subresources, resources): (Vec<_>, Vec<_>) = list
            .resources
            .into_iter()
            .flatten()
            .partition(|resource| resource.name.contains('/'));
        let kind = |resource: Resource| {
            let has_status = subresources.iter().any(|subresource| {
                subresource.name.strip_suffix("/status") == Some(&resource.name)
            });
            Arc::new(Kind {
                api_version: api_version.into(),
                kind: resource.kind,
                plural: resource.name,
                namespaced: resource.namespaced,
                has_status,
            })
        };
        Ok(resources.into_iter().map(kind).collect())
    }

    /// Forgets an API version, after a sign that its kinds have changed.
    pub fn rediscover(&self, api_version: &str) {
        self.server.discovery.0.lock().remove(api_version);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_place_in_the_path() {
        let roles = Kind::namespaced("rbac.authorization.k8s.io/v1", "Role", "roles");
        let path = roles.object_path("shop", "a b?c#d").unwrap();
        assert_eq!(
            path,
            "/apis/rbac.authorization.k8s.io/v1/namespaces/shop/roles/a%20b%3Fc%23d"
        );
        for (namespace, name) in [
            ("shop", "../x"),
            ("..", "x"),
            ("shop", ""),
            ("", "x"),
            ("shop", "%2e"),
        ] {
            assert!(
                matches!(roles.object_path(namespace, name), Err(Error::BadName(_))),
                "{namespace} {name}"
            );
        }
        assert!(version_path("apps/v1/namespaces").is_err());
    }
}
