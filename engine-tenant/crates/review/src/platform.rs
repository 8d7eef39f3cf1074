//! What the root engine puts on a cluster, read from the output of `engine-root render`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use tandem_manifest::{
    Manifest, Object, ObjectId, Owner, Problem, claims::Claims, kinds, mask, ownership,
};
use tandem_review::{
    rbac::{self, Permission},
    stream,
};
use tenant_model::{
    application::{Application, outline::SourceOutline},
    applicationset::ApplicationSet,
    configuration::CONFIG_MAP,
    repo_url::RepoUrl,
    schema::GROUP,
};

/// The owner of an object that no claim names.
const DEFAULT_SYNC: &str = "root-sync";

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

/// One cluster's share of the platform repository.
#[derive(Default)]
pub struct Platform {
    manifests: BTreeMap<ObjectId, Manifest>,
    /// The names that root reserves.
    pub claims: Claims,
}

impl Platform {
    /// An object in a later file replaces the one in an earlier. The engine's own kinds go to
    /// `namespace` if they name none.
    pub fn read(files: &[PathBuf], namespace: &str) -> Result<Self, Error> {
        let mut manifests = BTreeMap::new();
        for file in files {
            for mut manifest in read_file(file)? {
                let object = &mut manifest.object;
                if (object.group(), object.kind()) == ("tandem.gitops", "Tenant") {
                    return Err(Error::HasTenant(file.display().to_string()));
                }
                match kinds::known(object.group(), object.kind()) {
                    Some(scope) if !scope.namespaced => object.set_namespace(""),
                    Some(_) if object.group() == GROUP && object.namespace().is_empty() => {
                        object.set_namespace(namespace)
                    }
                    _ => {}
                }
                // A repository's Secret whose very address is masked is of no use.
                if !["data", "stringData"].iter().any(|field| {
                    object.0[field]["url"] == mask::HIDDEN && object.namespace() == namespace
                }) {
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

    /// The Git repositories that its Applications and its sets' templates spell out.
    pub fn repositories(&self) -> Vec<RepoUrl> {
        let sources = self
            .manifests()
            .flat_map(|manifest| sources_of(&manifest.object));
        let written =
            sources.filter(|source| source.chart.is_empty() && !source.repo_url.contains("{{"));
        let mut urls = Vec::<RepoUrl>::new();
        for url in written.flat_map(|source| RepoUrl::parse(&source.repo_url)) {
            if !urls.iter().any(|known| known.is(&url)) {
                urls.push(url);
            }
        }
        urls
    }

    /// The RootSync whose marks the live object would carry.
    pub fn owner(&self, id: &ObjectId) -> Option<Owner> {
        let object = &self.manifests.get(id)?.object;
        let is_managed = object.annotation(ownership::MANAGED) != Some("disabled");
        is_managed.then(|| Owner::Root(DEFAULT_SYNC.into()))
    }

    /// The roles that the platform binds to an account in a namespace. `None` if that cannot be all
    /// of its rights: it has no binding here, or one of the roles is defined elsewhere.
    pub fn roles(&self, (home, name): (&str, &str), namespace: &str) -> Option<Vec<&Object>> {
        let bindings = |kind: &'static str, namespace: &str| {
            let first = ObjectId::new(rbac::GROUP, kind, namespace, "");
            let all = self.manifests.range(first.clone()..);
            all.take_while(move |(id, _)| {
                (id.kind_key(), &id.namespace) == (first.kind_key(), &first.namespace)
            })
        };
        let all = bindings("RoleBinding", namespace).chain(bindings("ClusterRoleBinding", ""));
        let own = all
            .map(|(_, it)| &it.object)
            .filter(|binding| rbac::binds_account(binding, home, name));
        let ids = own.map(|binding| {
            let kind = binding.text("/roleRef/kind");
            ObjectId::new(
                rbac::GROUP,
                kind,
                if kind == "Role" { namespace } else { "" },
                binding.text("/roleRef/name"),
            )
        });
        let role = |id| {
            self.manifests
                .get(&id)
                .map(|it| &it.object)
                .filter(|role| role.0["aggregationRule"].is_null())
        };
        let roles: Option<Vec<_>> = ids.collect::<BTreeSet<_>>().into_iter().map(role).collect();
        roles.filter(|roles| !roles.is_empty())
    }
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

/// The first verb that syncing an object needs and that none of the roles allows.
pub fn lacking_verb(roles: &[&Object], id: &ObjectId, resource: &str) -> Option<&'static str> {
    let right = |verb| Permission {
        group: &id.group,
        resource,
        verb,
        name: Some(&id.name),
    };
    ["create", "patch"]
        .into_iter()
        .find(|verb| !roles.iter().any(|role| right(verb).is_in(role)))
}

fn read_file(file: &Path) -> Result<Vec<Manifest>, Error> {
    let name = file.to_string_lossy();
    if file.is_dir() {
        return Err(Error::Folder(name.into()));
    }
    let mut bytes = Vec::new();
    let read = match &*name {
        "-" => io::copy(&mut io::stdin(), &mut bytes).map(drop),
        _ => fs::read(file).map(|content| bytes = content),
    };
    read.map_err(|error| Error::Read(name.to_string(), error))?;
    stream::read(&name, &bytes).map_err(|problems| Error::Malformed(name.to_string(), problems))
}

/// A mask is no password, and must not be sent as one.
fn drop_masked(object: &mut Object) {
    if object.id().is_secret() {
        for field in ["data", "stringData"] {
            let values = object
                .0
                .get_mut(field)
                .and_then(|values| values.as_object_mut());
            values
                .into_iter()
                .for_each(|values| values.retain(|_, value| value != mask::HIDDEN));
        }
    }
}
