//! Which servers a RootSync's source may be fetched from, and which get its credentials.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tandem_manifest::Problem;
use tandem_source::{
    Tree,
    git::{Mirrors, Remote},
    render::{Access, NoRemotes, Remotes},
};
use url::Url;

use crate::rootsync::{helm::HelmUpstream, oci::OciUpstream};

/// The platform repository is reviewed, so it may fetch any other. Its credentials are sent only to
/// its own server.
pub struct AnyRemote {
    /// The process's Git mirrors.
    pub mirrors: Mirrors,
    /// The repository whose credentials its server gets.
    pub platform: Remote,
}

impl Remotes for AnyRemote {
    fn access(&self, _: &str) -> Result<Access, Problem> {
        Ok(Access::default())
    }

    fn git<'a>(
        &'a self,
        url: &'a str,
        revision: &'a str,
    ) -> BoxFuture<'a, Result<Arc<dyn Tree>, Problem>> {
        Box::pin(async move {
            let remote = self.platform.for_submodule(url);
            let admit = |url: &str| Ok(remote.for_submodule(url));
            fetch_base(&self.mirrors, &remote, revision, admit).await
        })
    }
}

/// Another repository that a kustomization names, with the submodules that `admit` allows.
pub(super) async fn fetch_base(
    mirrors: &Mirrors,
    remote: &Remote,
    revision: &str,
    admit: impl Fn(&str) -> Result<Remote, Problem> + Send + Sync,
) -> Result<Arc<dyn Tree>, Problem> {
    let snapshot = mirrors.snapshot(remote, revision, Duration::ZERO).await?;
    Ok(Arc::new(mirrors.with_submodules(snapshot, &admit).await))
}

/// Downloads a chart or an image, and sends the login only to the server that the spec names.
pub struct OwnServer {
    /// `None` for an image, whose registry is the only server that is asked.
    repository: Option<String>,
    access: Access,
}

impl OwnServer {
    /// The chart repository's index may name files on other servers.
    pub fn of_chart(helm: &HelmUpstream) -> Self {
        Self {
            repository: Some(helm.repo.clone()),
            access: helm.access.clone(),
        }
    }

    /// The image's registry.
    pub fn of_image(oci: &OciUpstream) -> Self {
        Self {
            repository: None,
            access: oci.access.clone(),
        }
    }
}

impl Remotes for OwnServer {
    fn access(&self, url: &str) -> Result<Access, Problem> {
        Ok(match &self.repository {
            Some(repository) if server(repository) != server(url) => Access::default(),
            _ => self.access.clone(),
        })
    }

    fn git<'a>(
        &'a self,
        url: &'a str,
        revision: &'a str,
    ) -> BoxFuture<'a, Result<Arc<dyn Tree>, Problem>> {
        NoRemotes.git(url, revision)
    }
}

/// An address's scheme, host and port. With no scheme, it is a registry's.
fn server(address: &str) -> Option<(String, String, Option<u16>)> {
    let url = if address.contains("://") {
        Url::parse(address)
    } else {
        Url::parse(&format!("oci://{address}"))
    };
    let url = url.ok()?;
    Some((url.scheme().into(), url.host_str()?.into(), url.port()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charts_login_stays_on_its_server() {
        let server = OwnServer {
            repository: Some("https://Charts.example.com:443/stable/".into()),
            access: Access {
                password: "sesame".into(),
                ..Access::default()
            },
        };
        for (url, gets_login) in [
            ("https://charts.example.com/stable", true),
            ("http://charts.example.com/stable", false),
            ("https://charts.example.com:8443/stable", false),
            ("https://charts.example.com.example.org/stable", false),
        ] {
            let access = server.access(url).unwrap();
            assert_eq!(!access.password.is_empty(), gets_login, "{url}");
        }
    }
}
