//! Follows a kustomization's references.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use serde_json::{Map, Value};
use tandem_manifest::{Digest, Problem, code, read::refuse_git_leftovers, yaml};

use super::address::{self, Base};
use crate::render::{
    ChartName,
    directory::kustomization,
    gather::{Gatherer, Mount, is_url},
    invalid_option,
    paths::{Paths, clean, file_name, join, origin},
    remote::Archive,
    run::BadLinks,
};

const MAX_DEPTH: usize = 50;
/// Fields whose entries are files, other kustomizations or inline YAML.
const SOURCES: [&str; 6] = [
    "resources",
    "bases",
    "components",
    "generators",
    "transformers",
    "validators",
];
/// Fields that configure built-in plugins, which may name any file below the kustomization.
const PLUGINS: [&str; 3] = ["generators", "transformers", "validators"];
/// Where file names are. A list on the way stands for each of its items.
const FILES: [&str; 15] = [
    "crds",
    "configurations",
    "openapi.path",
    "patches.path",
    "patchesJson6902.path",
    "patchesStrategicMerge",
    "replacements.path",
    "configMapGenerator.files",
    "configMapGenerator.envs",
    "configMapGenerator.env",
    "secretGenerator.files",
    "secretGenerator.envs",
    "secretGenerator.env",
    "helmCharts.valuesFile",
    "helmCharts.additionalValuesFiles",
];

type Edit<'a> = &'a dyn Fn(&mut Map<String, Value>) -> Result<(), Problem>;

pub(super) struct Walk<'a> {
    gatherer: &'a mut Gatherer,
    /// Kustomize itself reports a cycle.
    seen: HashSet<String>,
    repositories: HashMap<(String, String), Mount>,
    depth: usize,
    /// Each chart's folder in the run.
    pub charts: Vec<String>,
}

/// The folder of the kustomization being read.
#[derive(Clone, Copy)]
struct Here<'a> {
    mount: &'a Mount,
    folder: &'a str,
}

impl<'a> Walk<'a> {
    pub fn new(gatherer: &'a mut Gatherer) -> Self {
        Self {
            gatherer,
            seen: HashSet::new(),
            repositories: HashMap::new(),
            depth: 0,
            charts: Vec::new(),
        }
    }

    pub fn kustomization(
        &mut self,
        mount: &Mount,
        folder: &str,
        edit: Edit,
    ) -> Result<(), Problem> {
        if !self.seen.insert(mount.place(folder)) {
            return Ok(());
        }
        let Some((name, file)) = kustomization(&mount.paths, folder)? else {
            let message =
                "the folder has no kustomization.yaml; add one, or list its files one by one";
            return Err(Problem::new(code::PATH_NOT_FOUND, message).at(origin(folder)));
        };
        let path = join(folder, name);
        let bytes = mount.paths.read(&file.path)?;
        refuse_git_leftovers(&path, &yaml::decode(&path, &bytes)?)?;
        let original = yaml::parse(&path, &bytes)?;
        let mut edited = original.clone();
        self.depth += 1;
        let followed = match edited.as_object_mut() {
            _ if self.depth > MAX_DEPTH => Err(Problem::new(
                code::TOO_LARGE,
                format!("bases are over {MAX_DEPTH} deep"),
            )),
            Some(fields) => {
                edit(fields).and_then(|()| self.follow(Here { mount, folder }, &mut edited))
            }
            None => Err(invalid_option(
                "the kustomization is empty, or is not a mapping",
            )),
        };
        followed.map_err(|problem| {
            if problem.origin.is_some() {
                problem
            } else {
                problem.at(origin(&path))
            }
        })?;
        self.depth -= 1;
        let bytes = if edited == original {
            bytes
        } else {
            yaml::to_string(&edited).into()
        };
        self.gatherer.files.put(mount.place(&path), bytes)
    }

    fn follow(&mut self, here: Here, kustomization: &mut Value) -> Result<(), Problem> {
        for field in SOURCES {
            each(kustomization, field, &mut |entry| self.source(here, entry))?;
        }
        for field in FILES {
            each(kustomization, field, &mut |entry| {
                self.file(here, entry, field.ends_with(".files"))
            })?;
        }
        if PLUGINS.iter().any(|field| {
            kustomization[field]
                .as_array()
                .is_some_and(|entries| !entries.is_empty())
        }) {
            let Here { mount, folder } = here;
            self.gatherer.files.copy_folder(
                &mount.place(folder),
                &mount.paths,
                folder,
                BadLinks::Skip,
            )?;
        }
        let home = kustomization["helmGlobals"]["chartHome"]
            .as_str()
            .unwrap_or("charts")
            .to_owned();
        let charts = kustomization
            .get_mut("helmCharts")
            .and_then(Value::as_array_mut);
        charts
            .into_iter()
            .flatten()
            .try_for_each(|chart| self.chart(here, &home, chart))
    }

    fn source(&mut self, here: Here, entry: &mut String) -> Result<(), Problem> {
        if is_inline(entry) {
            return Ok(());
        }
        let is_local = matches!(here.mount.paths.find(here.folder, entry), Ok(Some(_)));
        if let Some(base) = address::base(entry).filter(|_| !is_local) {
            *entry = here.route_to(&self.remote_base(&base)?);
            return Ok(());
        }
        let written = if is_url(entry) {
            None
        } else {
            Some(here.path(entry)?)
        };
        match written
            .as_ref()
            .map(|path| here.mount.paths.find("", path))
            .transpose()?
            .flatten()
        {
            Some(place) if place.is_folder => {
                // What a base's own `..` means depends on where it really is.
                if written.is_some_and(|written| written != place.path) {
                    *entry = here.route_to(&here.mount.place(&place.path));
                }
                self.kustomization(here.mount, &place.path, &|_| Ok(()))
            }
            _ => self.file(here, entry, false),
        }
    }

    /// Gives the base's place in the run.
    fn remote_base(&mut self, base: &Base) -> Result<String, Problem> {
        let key = (base.repository.clone(), base.revision.clone());
        let mount = match self.repositories.get(&key) {
            Some(mount) => mount.clone(),
            None => self.gatherer.git(&base.repository, &base.revision)?,
        };
        self.repositories.insert(key, mount.clone());
        let folder = mount.paths.require(&base.path).map(|place| place.path);
        let walked = folder.and_then(|folder| {
            self.kustomization(&mount, &folder, &|_| Ok(()))
                .map(|()| folder)
        });
        let repository = base.repository.rsplit('@').next().unwrap_or_default();
        let elsewhere = |problem: Problem| Problem {
            message: format!("in {repository}, {}", problem.message),
            ..problem
        };
        Ok(mount.place(&walked.map_err(elsewhere)?))
    }

    /// A generator's file may be written `key=path`.
    fn file(&mut self, here: Here, entry: &mut String, keyed: bool) -> Result<(), Problem> {
        if is_inline(entry) {
            return Ok(());
        }
        let start = entry
            .find('=')
            .filter(|_| keyed && !is_url(entry))
            .map_or(0, |offset| offset + 1);
        let written = &entry[start..];
        if is_url(written) {
            let name = file_name(written.split(['?', '#']).next().unwrap_or_default());
            let local = clean("", &format!(".remote-{}/{name}", Digest::of(&written)))?;
            let bytes = self.gatherer.file(written)?;
            entry.replace_range(start.., &local);
            return self
                .gatherer
                .files
                .put(here.mount.place(&join(here.folder, &local)), bytes);
        }
        let path = here.path(written)?;
        let missing = || {
            Problem::new(
                code::PATH_NOT_FOUND,
                format!("{written} does not exist; mend or remove the entry"),
            )
        };
        let file = here.mount.paths.file("", &path)?.ok_or_else(missing)?;
        self.gatherer
            .files
            .copy(here.mount.place(&path), &here.mount.paths, file)
    }

    /// Puts a chart where Kustomize looks before it would pull one.
    fn chart(&mut self, here: Here, home: &str, chart: &mut Value) -> Result<(), Problem> {
        let [name, repository, version] =
            ["name", "repo", "version"].map(|field| chart[field].as_str().unwrap_or_default());
        let folder = |version: &str| match version.is_empty() || repository.is_empty() {
            true => here.path(&format!("{home}/{name}")),
            false => here.path(&format!("{home}/{name}-{version}/{name}")),
        };
        let path = folder(version)?;
        self.charts.push(here.mount.place(&path));
        if let Some(local) = here
            .mount
            .paths
            .find("", &path)?
            .filter(|place| place.is_folder)
        {
            return self.gatherer.files.copy_folder(
                &here.mount.place(&path),
                &here.mount.paths,
                &local.path,
                BadLinks::Refuse,
            );
        }
        if repository.is_empty() {
            return Err(Problem::new(
                code::PATH_NOT_FOUND,
                format!("chart {name} has no repo, and is not in {home}"),
            ));
        }
        let (_, package) = self.gatherer.chart(ChartName {
            repository,
            name,
            version,
            pass_credentials: false,
        })?;
        let unpacked = Paths::new(Arc::new(Archive::unpack(name, &package)?));
        self.gatherer
            .files
            .copy_folder(&here.mount.place(&path), &unpacked, "", BadLinks::Refuse)
    }
}

impl Here<'_> {
    /// An entry's path from the top. Kustomize takes `..` as text, before it follows links.
    fn path(self, entry: &str) -> Result<String, Problem> {
        if entry.starts_with('/') {
            return Err(Problem::new(
                code::PATH_ESCAPES,
                format!("{entry} is absolute; write it from the kustomization"),
            ));
        }
        clean(self.folder, entry)
    }

    /// The relative path to a place in the run.
    fn route_to(self, place: &str) -> String {
        "../".repeat(self.mount.place(self.folder).split('/').count()) + place
    }
}

fn is_inline(entry: &str) -> bool {
    entry.is_empty() || entry.contains('\n') || entry.trim_start().starts_with('{')
}

/// Visits each string at a dotted path.
fn each(
    value: &mut Value,
    path: &str,
    visit: &mut dyn FnMut(&mut String) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let (field, rest) = path.split_once('.').unwrap_or((path, ""));
    match value {
        Value::Array(items) => items
            .iter_mut()
            .try_for_each(|item| each(item, path, visit)),
        Value::String(text) if path.is_empty() => visit(text),
        // Kustomize reads a field's name in any case.
        Value::Object(fields) => {
            let mut named = fields
                .iter_mut()
                .filter(|(name, _)| name.eq_ignore_ascii_case(field));
            named.try_for_each(|(_, value)| each(value, rest, visit))
        }
        _ => Ok(()),
    }
}
