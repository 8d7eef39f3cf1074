//! What the root engine puts on a cluster, read from the output of `engine-root render`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use serde_json::Value;
use tandem_manifest::{
    Manifest, Object, ObjectId, Owner, Problem, claims::Claims, kinds, mask, ownership,
};
use tandem_review::{rbac, stream};
use tenant_model::{
    application::{Application, outline::SourceOutline},
    applicationset::ApplicationSet,
    configuration::CONFIG_MAP,
    repo_url::RepoUrl,
    schema::GROUP,
};

/// The owner of an object that no claim names.
const DEFAULT_SYNC: &str = "root-sync";
const SECRET_FIELDS: [&str; 2] = ["data", "stringData"];

/// Why a file with the platform's objects cannot be used. Each variant has the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It is a folder.
    #[error("{0} is a folder; give a file with the output of `engine-root render {0}`")]
    Folder(String),
    /// It cannot be read.
    #[error("cannot read {0}")]
    Read(String, #[source] io::Error),
    /// It is no stream of manifests.
    #[error("{} is not the output of `engine-root render`:\n{}", .0, lines(.1))]
    Malformed(String, Vec<Problem>),
    /// It holds a Tenant, so it has not been rendered.
    #[error(
        "{0} holds a Tenant, which only the root engine expands; give the output of `engine-root \
         render`"
    )]
    HasTenant(String),
}

fn lines(problems: &[Problem]) -> String {
    let lines: Vec<_> = problems.iter().map(Problem::to_string).collect();
    lines.join("\n")
}

/// The objects that the platform repository declares for one cluster.
#[derive(Default)]
pub struct Platform {
    manifests: BTreeMap<ObjectId, Manifest>,
    /// The names that root reserves.
    pub claims: Claims,
}

impl Platform {
    /// An object in a later file replaces the one in an earlier. The engine's own kinds get
    /// `namespace` if they name none. Also installs the platform's list of annotations to mask, for
    /// the whole process.
    pub fn read(files: &[PathBuf], namespace: &str) -> Result<Self, Error> {
        let mut manifests = BTreeMap::new();
        for file in files {
            for mut manifest in read_file(file)? {
                let object = &mut manifest.object;
                if (object.group(), object.kind()) == ("tandem.gitops", "Tenant") {
                    return Err(Error::HasTenant(file.display().to_string()));
                }
                settle_namespace(object, namespace);
                if !has_masked_url(object, namespace) {
                    drop_masked(object);
                    manifests.insert(object.id(), manifest);
                }
            }
        }
        let config = manifests.get(&ObjectId::new("", "ConfigMap", namespace, CONFIG_MAP));
        mask::Annotations::of(config.map(|manifest| &manifest.object)).install();
        let claims = Claims::read(manifests.values().map(|manifest| &manifest.object));
        Ok(Self { manifests, claims })
    }

    /// By identity.
    pub fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.manifests.values()
    }

    /// One of its objects.
    pub(crate) fn find(&self, id: &ObjectId) -> Option<&Object> {
        Some(&self.manifests.get(id)?.object)
    }

    /// The Git repositories that its Applications and its sets' templates name literally.
    pub fn repositories(&self) -> Vec<RepoUrl> {
        let sources = self
            .manifests()
            .flat_map(|manifest| sources_of(&manifest.object));
        let written =
            sources.filter(|source| source.chart.is_empty() && !source.repo_url.contains("{{"));
        let mut urls = Vec::<RepoUrl>::new();
        for url in written.flat_map(|source| RepoUrl::parse(&source.repo_url)) {
            if !urls.iter().any(|known| known.is_same_repo(&url)) {
                urls.push(url);
            }
        }
        urls
    }

    /// The RootSync whose ownership markers the live object would carry.
    pub fn owner(&self, id: &ObjectId) -> Option<Owner> {
        let object = &self.manifests.get(id)?.object;
        if object.annotation(ownership::MANAGED) == Some("disabled") {
            return None;
        }
        Some(Owner::Root(DEFAULT_SYNC.into()))
    }

    /// The roles that the platform binds to an account in a namespace. `None` if that cannot be all
    /// of its permissions: it has no binding here, or one of the roles is defined elsewhere.
    pub(crate) fn roles(
        &self,
        (account_namespace, account_name): (&str, &str),
        namespace: &str,
    ) -> Option<Vec<&Object>> {
        let bindings = self
            .rbac_objects("RoleBinding", namespace)
            .chain(self.rbac_objects("ClusterRoleBinding", ""));
        let mut ids = BTreeSet::new();
        for binding in bindings {
            if rbac::binds_account(binding, account_namespace, account_name) {
                ids.insert(rbac::bound_role(binding));
            }
        }
        if ids.is_empty() {
            return None;
        }
        let mut roles = Vec::new();
        for id in ids {
            let role = &self.manifests.get(&id)?.object;
            if !role.0["aggregationRule"].is_null() {
                return None;
            }
            roles.push(role);
        }
        Some(roles)
    }

    /// The objects of one RBAC kind in a namespace.
    fn rbac_objects(&self, kind: &str, namespace: &str) -> impl Iterator<Item = &Object> {
        let first = ObjectId::new(rbac::GROUP, kind, namespace, "");
        self.manifests
            .range(first.clone()..)
            .take_while(move |(id, _)| {
                id.kind_key() == first.kind_key() && id.namespace == first.namespace
            })
            .map(|(_, manifest)| &manifest.object)
    }
}

fn settle_namespace(object: &mut Object, engine_namespace: &str) {
    let Some(scope) = kinds::known(object.group(), object.kind()) else {
        return;
    };
    if !scope.namespaced {
        object.set_namespace("");
    } else if object.group() == GROUP && object.namespace().is_empty() {
        object.set_namespace(engine_namespace);
    }
}

/// Whether an object is a repository's Secret whose URL is masked, which makes it useless.
fn has_masked_url(object: &Object, engine_namespace: &str) -> bool {
    object.namespace() == engine_namespace
        && SECRET_FIELDS
            .iter()
            .any(|field| object.0[field]["url"] == mask::HIDDEN)
}

/// The sources of an Application, or of a set's template; none for any other kind.
fn sources_of(object: &Object) -> Vec<SourceOutline> {
    match (object.group(), object.kind()) {
        (GROUP, "Application") => Application::new(object.clone())
            .outline()
            .all_sources()
            .cloned()
            .collect(),
        (GROUP, "ApplicationSet") => ApplicationSet::new(object.clone())
            .outline()
            .template
            .all_sources()
            .cloned()
            .collect(),
        _ => Vec::new(),
    }
}

fn read_file(file: &Path) -> Result<Vec<Manifest>, Error> {
    let name = file.to_string_lossy();
    if file.is_dir() {
        return Err(Error::Folder(name.into()));
    }
    let bytes = read_bytes(file).map_err(|error| Error::Read(name.to_string(), error))?;
    stream::read(&name, &bytes).map_err(|problems| Error::Malformed(name.to_string(), problems))
}

/// `-` is standard input.
fn read_bytes(file: &Path) -> io::Result<Vec<u8>> {
    if file.as_os_str() != "-" {
        return fs::read(file);
    }
    let mut bytes = Vec::new();
    io::copy(&mut io::stdin(), &mut bytes)?;
    Ok(bytes)
}

/// A mask is no password, and must not be sent as one.
fn drop_masked(object: &mut Object) {
    if !object.id().is_secret() {
        return;
    }
    for field in SECRET_FIELDS {
        if let Some(Value::Object(values)) = object.0.get_mut(field) {
            values.retain(|_, value| value != mask::HIDDEN);
        }
    }
}
