//! Follows a kustomization's references.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use serde_json::{Map, Value};
use tandem_manifest::{Digest, Problem, code, read::reject_git_artifacts, yaml};

use super::{
    address::{self, Base},
    releases,
};
use crate::render::{
    ChartName,
    directory::kustomization,
    gather::{Gatherer, Mount, is_url},
    invalid_option,
    paths::{Paths, clean, file_name, join, origin, with_default_origin},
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
/// The fields that hold file names. A list on the way means each of its items.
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
    /// Each chart's folder in the run's workspace.
    pub charts: Vec<String>,
    /// Whether the output is to tell which kustomization each chart's object came from.
    pub needs_chart_origins: bool,
    /// Whether the top kustomization was changed for that.
    pub has_requested_origins: bool,
}

/// How an entry names a file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EntryForm {
    Path,
    /// `path` or `key=path`, as in a generator's `files`.
    MaybeKeyed,
}

/// The folder of the kustomization being read.
#[derive(Clone, Copy)]
struct Current<'a> {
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
            needs_chart_origins: false,
            has_requested_origins: false,
        }
    }

    pub fn kustomization(
        &mut self,
        mount: &Mount,
        folder: &str,
        edit: Edit,
    ) -> Result<(), Problem> {
        if !self.seen.insert(mount.run_path(folder)) {
            return Ok(());
        }
        let Some((name, file)) = kustomization(&mount.paths, folder)? else {
            let message =
                "the folder has no kustomization.yaml; add one, or list its files one by one";
            return Err(Problem::new(code::PATH_NOT_FOUND, message).at(origin(folder)));
        };
        let path = join(folder, name);
        let bytes = mount.paths.read(&file.path)?;
        reject_git_artifacts(&path, &yaml::decode(&path, &bytes)?)?;
        let original = yaml::parse(&path, &bytes)?;
        let mut edited = original.clone();
        self.depth += 1;
        let followed = match edited.as_object_mut() {
            _ if self.depth > MAX_DEPTH => Err(Problem::new(
                code::TOO_LARGE,
                format!("bases are over {MAX_DEPTH} deep"),
            )),
            Some(fields) => {
                edit(fields).and_then(|()| self.follow(Current { mount, folder }, &mut edited))
            }
            None => Err(invalid_option(
                "the kustomization is empty, or is not a mapping",
            )),
        };
        followed.map_err(|problem| with_default_origin(problem, &path))?;
        self.depth -= 1;
        if self.depth == 0
            && self.needs_chart_origins
            && !self.charts.is_empty()
            && let Some(fields) = edited.as_object_mut()
        {
            self.has_requested_origins = releases::request_origins(fields);
        }
        let bytes = if edited == original {
            bytes
        } else {
            yaml::to_string(&edited).into()
        };
        self.gatherer.files.put(mount.run_path(&path), bytes)
    }

    fn follow(&mut self, current: Current, kustomization: &mut Value) -> Result<(), Problem> {
        for field in SOURCES {
            for_each_string(kustomization, field, &mut |entry| {
                self.source(current, entry)
            })?;
        }
        for field in FILES {
            let form = if field.ends_with(".files") {
                EntryForm::MaybeKeyed
            } else {
                EntryForm::Path
            };
            for_each_string(kustomization, field, &mut |entry| {
                self.file(current, entry, form)
            })?;
        }
        let has_entries = |field: &&str| {
            kustomization[field]
                .as_array()
                .is_some_and(|entries| !entries.is_empty())
        };
        if PLUGINS.iter().any(has_entries) {
            let Current { mount, folder } = current;
            self.gatherer.files.copy_folder(
                &mount.run_path(folder),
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
        for chart in charts.into_iter().flatten() {
            self.chart(current, &home, chart)?;
        }
        Ok(())
    }

    fn source(&mut self, current: Current, entry: &mut String) -> Result<(), Problem> {
        if is_inline(entry) {
            return Ok(());
        }
        let is_local = matches!(current.mount.paths.find(current.folder, entry), Ok(Some(_)));
        if !is_local && let Some(base) = address::base(entry) {
            *entry = current.relative_path_to(&self.remote_base(&base)?);
            return Ok(());
        }
        if is_url(entry) {
            return self.file(current, entry, EntryForm::Path);
        }
        let written = current.path(entry)?;
        match current.mount.paths.find("", &written)? {
            Some(folder) if folder.is_folder => {
                // What `..` means inside a base depends on where the base really is.
                if written != folder.path {
                    *entry = current.relative_path_to(&current.mount.run_path(&folder.path));
                }
                self.kustomization(current.mount, &folder.path, &|_| Ok(()))
            }
            _ => self.file(current, entry, EntryForm::Path),
        }
    }

    /// Fetches and walks a base in another repository. Returns its folder in the run's workspace.
    fn remote_base(&mut self, base: &Base) -> Result<String, Problem> {
        let key = (base.repository.clone(), base.revision.clone());
        let mount = match self.repositories.get(&key) {
            Some(mount) => mount.clone(),
            None => self.gatherer.git(&base.repository, &base.revision)?,
        };
        self.repositories.insert(key, mount.clone());
        let folder = mount
            .paths
            .require(&base.path)
            .map(|resolved| resolved.path);
        let walked = folder.and_then(|folder| {
            self.kustomization(&mount, &folder, &|_| Ok(()))
                .map(|()| folder)
        });
        let repository = base.repository.rsplit('@').next().unwrap_or_default();
        let elsewhere = |problem: Problem| Problem {
            message: format!("in {repository}, {}", problem.message),
            ..problem
        };
        Ok(mount.run_path(&walked.map_err(elsewhere)?))
    }

    /// Adds the file that an entry names. A URL is downloaded, and the entry is changed to name the
    /// copy.
    fn file(
        &mut self,
        current: Current,
        entry: &mut String,
        form: EntryForm,
    ) -> Result<(), Problem> {
        if is_inline(entry) {
            return Ok(());
        }
        let start = match entry.find('=') {
            Some(offset) if form == EntryForm::MaybeKeyed && !is_url(entry) => offset + 1,
            _ => 0,
        };
        let written = &entry[start..];
        if is_url(written) {
            let name = file_name(written.split(['?', '#']).next().unwrap_or_default());
            let local = clean("", &format!(".remote-{}/{name}", Digest::of(&written)))?;
            let bytes = self.gatherer.file(written)?;
            entry.replace_range(start.., &local);
            return self
                .gatherer
                .files
                .put(current.mount.run_path(&join(current.folder, &local)), bytes);
        }
        let path = current.path(written)?;
        let missing = || {
            Problem::new(
                code::PATH_NOT_FOUND,
                format!("{written} does not exist; fix or remove the entry"),
            )
        };
        let file = current.mount.paths.file("", &path)?.ok_or_else(missing)?;
        self.gatherer
            .files
            .copy(current.mount.run_path(&path), &current.mount.paths, file)
    }

    /// Puts a chart where Kustomize looks before it would pull one.
    fn chart(&mut self, current: Current, home: &str, chart: &mut Value) -> Result<(), Problem> {
        let [name, repository, version] =
            ["name", "repo", "version"].map(|field| chart[field].as_str().unwrap_or_default());
        let path = if version.is_empty() || repository.is_empty() {
            current.path(&format!("{home}/{name}"))?
        } else {
            current.path(&format!("{home}/{name}-{version}/{name}"))?
        };
        self.charts.push(current.mount.run_path(&path));
        if let Some(local) = current
            .mount
            .paths
            .find("", &path)?
            .filter(|resolved| resolved.is_folder)
        {
            return self.gatherer.files.copy_folder(
                &current.mount.run_path(&path),
                &current.mount.paths,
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
        let package = self.gatherer.chart(ChartName {
            repository,
            name,
            version,
            pass_credentials: false,
        })?;
        let unpacked = Paths::new(Arc::new(Archive::unpack(name, &package.archive)?));
        self.gatherer.files.copy_folder(
            &current.mount.run_path(&path),
            &unpacked,
            "",
            BadLinks::Refuse,
        )
    }
}

impl Current<'_> {
    /// An entry's path from the root of the tree. Kustomize resolves `..` textually, before it
    /// follows links.
    fn path(self, entry: &str) -> Result<String, Problem> {
        if entry.starts_with('/') {
            return Err(Problem::new(
                code::PATH_ESCAPES,
                format!("{entry} is absolute; write it from the kustomization"),
            ));
        }
        clean(self.folder, entry)
    }

    /// The relative path to a path in the run's workspace.
    fn relative_path_to(self, run_path: &str) -> String {
        let depth = self.mount.run_path(self.folder).split('/').count();
        "../".repeat(depth) + run_path
    }
}

fn is_inline(entry: &str) -> bool {
    entry.is_empty() || entry.contains('\n') || entry.trim_start().starts_with('{')
}

/// Visits each string at a dotted path.
fn for_each_string(
    value: &mut Value,
    path: &str,
    visit: &mut dyn FnMut(&mut String) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let (field, rest) = path.split_once('.').unwrap_or((path, ""));
    match value {
        Value::Array(items) => {
            for item in items {
                for_each_string(item, path, visit)?;
            }
        }
        Value::String(text) if path.is_empty() => visit(text)?,
        Value::Object(fields) => {
            for (name, value) in fields {
                // Kustomize ignores the case of field names.
                if name.eq_ignore_ascii_case(field) {
                    for_each_string(value, rest, visit)?;
                }
            }
        }
        _ => {}
    }
    Ok(())
}
