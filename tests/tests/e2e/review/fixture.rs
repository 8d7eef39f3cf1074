//! Repositories to review, and readers for the reports.

use serde_json::Value;
use tandem_tests::{
    git::{GitServer, Repo},
    sandbox::{Output, Program},
};

/// A platform repository, on a server that other repositories can join.
pub struct Platform {
    pub repo: Repo,
    pub git: GitServer,
}

impl Platform {
    /// Commits the files.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let git = GitServer::start();
        let repo = git.repo("platform");
        files
            .iter()
            .fold(&repo, |repo, (path, text)| repo.write(path, text))
            .commit("Start");
        Self { repo, git }
    }

    /// `engine-root` in the checkout.
    pub fn command(&self, arguments: &str) -> Program {
        Program::root()
            .current_dir(self.repo.path())
            .args(arguments.split(' '))
    }

    /// Runs `engine-root` in the checkout.
    pub async fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().await
    }

    /// Writes the output of `engine-root render` to a file that is no manifest, and returns its
    /// path.
    pub async fn render(&self, name: &str, flags: &str) -> String {
        let output = self.run(format!("render . {flags}").trim()).await.exits(0);
        let path = format!(".git/{name}");
        self.repo
            .write(&path, output.stdout)
            .path()
            .join(path)
            .to_string_lossy()
            .into()
    }
}

/// Runs `engine-tenant` in a checkout.
pub async fn tenant_engine(checkout: &Repo, arguments: &str) -> Output {
    Program::tenant()
        .current_dir(checkout.path())
        .args(arguments.split(' '))
        .output()
        .await
}

/// A Tenant with a quota and one namespace of its own name. `more` are lines of its `spec`.
pub fn tenant(name: &str, more: &str) -> String {
    format!(
        "apiVersion: tandem.gitops/v1alpha1\nkind: Tenant\nmetadata: {{name: {name}}}\n\
         spec:\n  namespaces: [{name}]\n  quota: {{requests.cpu: 2}}\n  {more}\n"
    )
}

/// One object in flow style, as a document of its own.
pub fn object(api_version: &str, kind: &str, metadata: &str, body: &str) -> String {
    format!("---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{{metadata}}}, {body}}}\n")
}

/// An object of one of the tenant engine's kinds.
pub fn argo(kind: &str, name: &str, spec: &str) -> String {
    object(
        "argoproj.io/v1alpha1",
        kind,
        &format!("name: {name}, namespace: argocd"),
        &format!("spec: {{{spec}}}"),
    )
}

/// A RootSync in the engine's usual namespace.
pub fn rootsync(name: &str, spec: &str) -> String {
    object(
        "configsync.gke.io/v1beta1",
        "RootSync",
        &format!("name: {name}, namespace: config-management-system"),
        &format!("spec: {{{spec}}}"),
    )
}

/// The CRD of a kind Widget, whose `spec.size` is a number up to 10.
pub fn crd(group: &str) -> String {
    let size = "{type: object, properties: {size: {type: integer, maximum: 10}}}";
    let version = format!(
        "name: v1, served: true, storage: true, \
         schema: {{openAPIV3Schema: {{type: object, properties: {{spec: {size}}}}}}}"
    );
    object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("name: widgets.{group}"),
        &format!(
            "spec: {{group: {group}, scope: Namespaced, names: {{kind: Widget, plural: widgets}}, \
             versions: [{{{version}}}]}}"
        ),
    )
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().expect("a list")
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Each finding as `severity code file:line`.
pub fn findings(report: &Value) -> Vec<String> {
    let words = |it: &Value| {
        format!(
            "{} {} {}:{}",
            text(&it["severity"]),
            text(&it["code"]),
            text(&it["file"]),
            it["line"]
        )
    };
    items(&report["findings"]).iter().map(words).collect()
}

/// Each changed object as `action Kind name`, then any cluster.
pub fn changes(report: &Value) -> Vec<String> {
    let mut all = Vec::new();
    for group in items(&report["changes"]) {
        for object in items(&group["objects"]) {
            let words = [
                &group["action"],
                &object["kind"],
                &object["name"],
                &object["cluster"],
            ]
            .map(text);
            all.push(words.join(" ").trim_end().to_owned());
        }
    }
    all.sort();
    all
}
