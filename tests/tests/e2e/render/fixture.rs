//! A repository on disk, a renderer for it, and a policy on what it may fetch.

use std::{fs, os::unix::fs::symlink, path::Path, sync::Arc};

use futures::future::BoxFuture;
use serde_json::Value;
use tandem_manifest::{Code, Manifest, Problem};
use tandem_source::{
    Tree,
    git::Snapshot,
    render::{
        Access, App, Caller, Capabilities, ChartName, Folder, NoRemotes, Remotes, Renderer,
        Request, Settings,
    },
};
use tandem_tests::{git::Repo, tool};
use tempfile::TempDir;

pub type Outcome = Result<Vec<Manifest>, Vec<Problem>>;

/// A template that shows a chart's values and release.
pub const SHOW: &str = "\
apiVersion: example.com/v1
kind: Shown
metadata: {name: {{ .Release.Name }}-{{ .Chart.Name }}, namespace: {{ .Release.Namespace }}}
version: {{ .Chart.Version | quote }}
values: {{ toJson .Values }}
";

pub struct Pulled {
    pub version: String,
    pub tree: Arc<dyn Tree>,
}

pub struct Fixture {
    folder: TempDir,
    pub renderer: Renderer,
    pub caller: Caller,
}

impl Fixture {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut Settings)) -> Self {
        let folder = TempDir::with_prefix("tandem-render-").unwrap();
        fs::create_dir(folder.path().join("top")).unwrap();
        let scratch = folder.path().join("scratch");
        let mut settings = Settings {
            scratch,
            helm: tool("helm"),
            kustomize: tool("kustomize"),
            ..Settings::default()
        };
        change(&mut settings);
        Self {
            folder,
            renderer: Renderer::new(settings),
            caller: Caller::new("shop", Arc::new(NoRemotes)),
        }
    }

    /// The folder that holds the repository, `top`, and the renderer's `scratch`.
    pub fn outside(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        let file = self.outside().join("top").join(path);
        fs::create_dir_all(file.parent().unwrap())
            .and_then(|()| fs::write(&file, content))
            .unwrap();
        self
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) -> &Self {
        let link = self.outside().join("top").join(path);
        fs::create_dir_all(link.parent().unwrap())
            .and_then(|()| symlink(target, &link))
            .unwrap();
        self
    }

    /// Writes a chart called as its folder is, with [`SHOW`] for a template.
    pub fn chart(&self, folder: &str, more: &str) -> &Self {
        let name = folder.rsplit('/').next().unwrap();
        self.write(
            &format!("{folder}/Chart.yaml"),
            format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n{more}"),
        );
        self.write(&format!("{folder}/templates/show.yaml"), SHOW)
    }

    pub fn allow(&mut self, policy: Policy) {
        self.caller.remotes = Arc::new(policy);
    }

    pub fn tree(&self) -> Arc<dyn Tree> {
        Arc::new(Folder::new(self.outside().join("top")))
    }

    pub fn request(&self, path: &str, options: Value) -> Request {
        let app = App {
            name: "web".into(),
            namespace: "shop".into(),
            revision: "0123456789abcdef".into(),
            ..App::default()
        };
        let options = serde_json::from_value(options).unwrap();
        let capabilities = Capabilities::default().into();
        Request {
            tree: self.tree(),
            path: path.into(),
            options,
            refs: [].into(),
            app,
            capabilities,
        }
    }

    pub async fn render(&self, request: Request) -> Outcome {
        self.renderer
            .application(request, &self.caller)
            .await
            .map(|rendered| rendered.manifests)
    }

    pub async fn app(&self, path: &str, options: Value) -> Outcome {
        self.render(self.request(path, options)).await
    }

    /// Finds and pulls the chart `db`, and returns its version and files.
    pub async fn pull(
        &self,
        repository: &str,
        version: &str,
        pass_credentials: bool,
    ) -> Result<Pulled, Problem> {
        let chart = ChartName {
            repository,
            name: "db",
            version,
            pass_credentials,
        };
        let release = self.renderer.find_chart(chart, &self.caller).await?;
        let tree = self
            .renderer
            .pull_chart(chart, &release, &self.caller)
            .await?;
        Ok(Pulled {
            version: release.version,
            tree,
        })
    }

    pub async fn root(&self, path: &str) -> Outcome {
        self.renderer.root(self.tree(), path, &self.caller).await
    }
}

/// Allows the addresses below one prefix, and one Git repository.
#[derive(Default)]
pub struct Policy {
    pub prefix: Option<String>,
    pub access: Access,
    pub repo: Option<Repo>,
}

impl Policy {
    pub fn below(prefix: &str) -> Self {
        let access = Access {
            username: "reader".into(),
            password: "sesame".into(),
            plain_http: true,
            ..Access::default()
        };
        Self {
            prefix: Some(prefix.into()),
            access,
            repo: None,
        }
    }
}

impl Remotes for Policy {
    fn access(&self, url: &str) -> Result<Access, Problem> {
        match &self.prefix {
            Some(prefix) if url.starts_with(prefix) => Ok(self.access.clone()),
            _ => NoRemotes.access(url),
        }
    }

    fn git<'a>(
        &'a self,
        url: &'a str,
        revision: &'a str,
    ) -> BoxFuture<'a, Result<Arc<dyn Tree>, Problem>> {
        match self.repo.as_ref().filter(|repo| repo.url() == url) {
            Some(repo) => Box::pin(async move { Ok(snapshot(repo, revision)) }),
            None => NoRemotes.git(url, revision),
        }
    }

    fn named(&self, name: &str) -> Option<String> {
        self.prefix.clone().filter(|_| name == "allowed")
    }
}

pub fn snapshot(repo: &Repo, revision: &str) -> Arc<dyn Tree> {
    Arc::new(Snapshot::of_checkout(repo.path(), revision).unwrap().0)
}

pub fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
}

#[track_caller]
pub fn names(outcome: Outcome) -> Vec<String> {
    outcome
        .unwrap()
        .iter()
        .map(|manifest| manifest.object.name().into())
        .collect()
}

/// The one object whose name is `name`.
#[track_caller]
pub fn object(outcome: &Outcome, name: &str) -> Value {
    let manifests = outcome.as_ref().unwrap();
    let found = manifests
        .iter()
        .find(|manifest| manifest.object.name() == name);
    found
        .unwrap_or_else(|| panic!("no {name} in {manifests:?}"))
        .object
        .0
        .clone()
}

/// Checks that there is one problem, with this code and these words, and returns its text.
#[track_caller]
pub fn refused(outcome: Outcome, code: Code, words: &str) -> String {
    let problems = outcome.unwrap_err();
    let text = problems[0].to_string();
    assert!(
        problems.len() == 1 && problems[0].code == code && text.contains(words),
        "{problems:#?}"
    );
    text
}
