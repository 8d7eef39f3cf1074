//! One Application, taken through the steps that the controller takes before it writes anything.

use std::{collections::HashMap, fs, path::Path, sync::Arc, time::Duration};

use serde_json::{Map, Value};
use tandem_manifest::{
    GroupKind, Manifest, Object, ObjectId, Owner, Problem, api_group, code,
    kinds::{self, Scope},
};
use tandem_review::{Finding, Pinpointer, Place, is_waived};
use tandem_source::{Tree, render::Capabilities};
use tandem_sync::{Error, Kind};
use tenant_model::{
    application::{
        AppKey, Application, finalizers::cascades, outline::SourceOutline, spec::LOCAL_SERVER,
        status::SourceType,
    },
    cluster::{self, Registration},
    project::{self, Project},
    repo_url::RepoUrl,
    rules::{
        admit::{self, Bounds, Declaration, Declared},
        options::Consent,
        settings::Settings,
    },
};
use tenant_state::{source, source::Reader};

use crate::{
    platform::{self, Platform},
    round::Round,
};

/// A repository's files. `url` is `None` for a checkout on this machine.
#[derive(Clone)]
pub(crate) struct Files {
    pub url: Option<String>,
    pub tree: Arc<dyn Tree>,
}

/// An object in the engine's own cluster, and what brought it there.
#[derive(Clone)]
pub(crate) struct Entry {
    pub manifest: Manifest,
    /// The sources that hold its file; none for the platform's.
    pub files: Vec<Files>,
    /// The sets and Applications that it stems from, the nearest last.
    pub lineage: Vec<ObjectId>,
}

/// An Application's destination, and its project's consent to it.
pub struct Footing {
    pub(crate) settings: Settings,
    /// The destination cluster.
    pub cluster: Arc<Registration>,
    project: Arc<Project>,
    account: Option<(String, String)>,
    engine_namespace: String,
}

/// An Application, as far as it got.
pub struct App {
    pub(crate) entry: Entry,
    /// The entry's object.
    pub(crate) application: Application,
    /// The owner that its objects' ownership markers name.
    pub owner: Owner,
    /// Its destination, if that is registered, even where its project refuses it.
    pub cluster: Option<Arc<Registration>>,
    /// `None` if it is invalid, or its project does not permit it.
    pub footing: Option<Footing>,
    /// Its sources.
    pub(crate) files: Vec<Files>,
    /// Its objects, if a sync would go ahead.
    pub declaration: Option<Declaration>,
    /// Its objects, if some of them are refused.
    pub refused: Option<Declaration>,
    pub(crate) findings: Vec<Finding>,
    /// Whether a chart of its sources uses `lookup`.
    pub uses_lookup: bool,
}

/// Points each finding at its field's line, in the first of `files` that holds its file.
pub(crate) fn locate(files: &[Files], findings: impl Iterator<Item = Finding>) -> Vec<Finding> {
    let mut pinpointer = Pinpointer::new(|file: &str| match files {
        [] => Path::new(file).is_file().then(|| fs::read(file).ok())?,
        _ => files.iter().find_map(|files| files.tree.read(file).ok()),
    });
    let locate = |mut finding: Finding| {
        pinpointer.refine(&mut finding.problem);
        let file = finding
            .problem
            .origin
            .as_ref()
            .map_or("", |origin| &origin.file);
        let holder = files
            .iter()
            .find(|it| files.len() == 1 || it.tree.read(file).is_ok())
            .or(files.first());
        Finding {
            repository: holder.and_then(|holder| holder.url.clone()),
            ..finding
        }
    };
    findings.map(locate).collect()
}

impl Entry {
    /// An Application that this set generates. Its faults are mended in the set's file.
    pub fn child(&self, object: Object) -> Self {
        let lineage = [self.lineage.as_slice(), &[self.manifest.object.id()]].concat();
        Self {
            manifest: Manifest {
                object,
                origin: self.manifest.origin.clone(),
            },
            files: self.files.clone(),
            lineage,
        }
    }

    /// Findings about the object itself.
    pub fn blame(&self, findings: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
        let own = |finding: Finding| Finding {
            problem: finding.problem.in_manifest(&self.manifest),
            ..finding
        };
        locate(&self.files, findings.into_iter().map(own))
    }
}

impl Footing {
    pub(crate) fn bounds(&self) -> Bounds<'_> {
        let server = &self.cluster.server;
        let cluster = &self.cluster.name;
        let place = project::Place {
            server,
            cluster,
            namespace: &self.settings.spec.destination.namespace,
        };
        Bounds {
            project: &self.project,
            place,
            cluster: Some(&self.cluster),
            engine_namespace: &self.engine_namespace,
        }
    }

    /// Whether the destination is the engine's own cluster.
    pub fn is_local(&self) -> bool {
        self.cluster.server == LOCAL_SERVER
    }

    /// Whether the project may write beside the engine, and so declare projects, clusters and
    /// further Applications.
    pub fn may_nest(&self) -> bool {
        let place = project::Place {
            namespace: &self.engine_namespace,
            ..self.bounds().place
        };
        self.is_local() && self.project.permits_destination(place).is_ok()
    }

    fn of(
        entry: &Entry,
        settings: Settings,
        project: Arc<Project>,
        cluster: Arc<Registration>,
        engine_namespace: &str,
    ) -> Result<Self, Vec<Problem>> {
        if let Some(fault) = cluster.fault() {
            return Err(vec![fault.clone()]);
        }
        let settings = settings.under(project.configuration());
        let mut footing = Self {
            settings,
            cluster,
            project,
            account: None,
            engine_namespace: engine_namespace.into(),
        };
        footing.account = admit::application(footing.bounds(), entry.manifest.object.namespace())
            .map_err(|it| vec![it])?;
        Ok(footing)
    }
}

impl App {
    /// Looks up its project and cluster, and admits it as a whole.
    pub(crate) fn new(entry: Entry, round: &Round, engine_namespace: &str) -> Self {
        let application = Application::new(entry.manifest.object.clone());
        let owner = AppKey::of(&application).owner(engine_namespace);
        let mut cluster = None;
        let footing = Settings::of(&application).and_then(|settings| {
            let project = round.project(&settings.spec.project)?;
            let found = cluster::find(&round.clusters, &settings.spec.destination, project.name());
            let found = found.map_err(
                |(cluster::Error::NotRegistered(it) | cluster::Error::Unavailable(it))| vec![it],
            )?;
            Footing::of(
                &entry,
                settings,
                project,
                cluster.insert(found).clone(),
                engine_namespace,
            )
        });
        let mut app = Self {
            entry,
            application,
            owner,
            cluster,
            footing: None,
            files: Vec::new(),
            declaration: None,
            refused: None,
            findings: Vec::new(),
            uses_lookup: false,
        };
        match footing {
            Ok(footing) => app.footing = Some(footing),
            Err(problems) => app.report(problems, Finding::error),
        }
        app
    }

    pub(crate) fn id(&self) -> ObjectId {
        self.entry.manifest.object.id()
    }

    /// Whether its objects are deleted with it.
    pub fn cascades(&self) -> bool {
        cascades(&self.application)
    }

    /// Each source's repository and revision, as written.
    pub fn revisions(&self) -> Vec<(RepoUrl, String)> {
        if self.footing.is_none() {
            return Vec::new();
        }
        let read = |source: &SourceOutline| {
            let revision = match source.target_revision.as_str() {
                "" => "HEAD",
                named => named,
            };
            Some((RepoUrl::parse(&source.repo_url).ok()?, revision.to_owned()))
        };
        self.application
            .outline()
            .sources()
            .iter()
            .filter_map(read)
            .collect()
    }

    /// Its name and cluster, as reports show them.
    pub fn place(&self) -> Place {
        let (cluster, server) = self
            .cluster
            .as_ref()
            .map(|it| (it.name.clone(), it.server.clone()))
            .unwrap_or_default();
        Place {
            cluster,
            application: self.owner.name().into(),
            server,
        }
    }

    /// A problem that names no file is the Application's own.
    pub fn report(&mut self, problems: Vec<Problem>, weigh: fn(Problem, &Place) -> Finding) {
        let place = self.place();
        let (own, others): (Vec<_>, Vec<_>) = problems
            .into_iter()
            .map(|it| weigh(it, &place))
            .partition(|it| it.problem.origin.is_none());
        self.findings.extend(self.entry.blame(own));
        self.findings
            .extend(locate(&self.files, others.into_iter()));
    }

    /// Fetches and renders the sources. `None` if that fails, which is then among the findings.
    pub async fn render(
        &mut self,
        reader: &Reader,
        capabilities: &Arc<Capabilities>,
        max_age: Duration,
    ) -> Option<Vec<Manifest>> {
        let Footing {
            settings, project, ..
        } = self.footing.as_ref()?;
        let rendered = async {
            let resolved = reader
                .resolve(
                    &source::parse(&settings.spec.from, project)?,
                    project,
                    &[],
                    max_age,
                )
                .await?;
            let app = source::App {
                name: self.owner.name(),
                namespace: &settings.spec.destination.namespace,
                capabilities,
            };
            let rendered = reader.render(&resolved, &app).await;
            self.files = resolved
                .trees()
                .map(|(url, tree)| Files {
                    url: url.map(ToString::to_string),
                    tree,
                })
                .collect();
            rendered
        };
        let rendered = rendered
            .await
            .map_err(|problems| self.report(problems, Finding::error))
            .ok()?;
        self.report(
            [rendered.warnings, self.overlooked(&rendered.types)].concat(),
            Finding::warning,
        );
        self.uses_lookup = rendered.charts.is_some_and(|charts| charts.use_lookup);
        Some(rendered.manifests)
    }

    /// `types` tells what rendered each source.
    fn overlooked(&self, types: &[SourceType]) -> Vec<Problem> {
        let sources = self
            .footing
            .iter()
            .flat_map(|footing| footing.settings.spec.from.list())
            .zip(&self.files);
        let plain = sources
            .zip(types)
            .filter(|(_, tool)| **tool == SourceType::Directory);
        let find = |((source, files), _): ((&Map<String, Value>, &Files), _)| {
            let steps = source
                .get("path")
                .and_then(Value::as_str)
                .unwrap_or_default()
                .split('/');
            let steps: Vec<_> = steps.filter(|step| !["", "."].contains(step)).collect();
            let recurse = source
                .get("directory")
                .is_some_and(|options| options["recurse"] == true);
            (!steps.contains(&".."))
                .then(|| tandem_review::overlooked(&*files.tree, &steps.join("/"), recurse))
        };
        plain.filter_map(find).flatten().collect()
    }

    /// Admits the objects. `platform` is what root has on the destination cluster, and `defined`
    /// the custom kinds.
    pub fn admit(
        &mut self,
        manifests: Vec<Manifest>,
        platform: &Platform,
        defined: &HashMap<GroupKind, Scope>,
    ) {
        let Some(footing) = &self.footing else { return };
        let look_up = |api_version: &str, kind: &str| {
            let group = api_group(api_version);
            let scope = kinds::known(group, kind)
                .or_else(|| defined.get(&GroupKind::new(group, kind)).cloned());
            let unknown = || Error::UnknownKind {
                api_version: api_version.into(),
                kind: kind.into(),
            };
            let Scope { plural, namespaced } = scope.ok_or_else(unknown)?;
            Ok(Arc::new(Kind {
                namespaced,
                ..Kind::namespaced(api_version, kind, &plural)
            }))
        };
        let namespace = footing.bounds().place.namespace;
        let mut declaration = match admit::declare(
            manifests,
            &self.owner,
            namespace,
            footing.settings.options,
            look_up,
        ) {
            Ok(declaration) => declaration,
            Err(problems) => return self.report(problems, Finding::error),
        };
        declaration.exclude(footing.bounds());
        let mut refusals = admit::objects(&declaration, footing.bounds(), &platform.claims);
        let mut warnings = [
            declaration.repeats.clone(),
            declaration.exclusion_warnings(),
        ]
        .concat();
        warnings.extend(footing.cluster.pause());
        for item in &declaration.items {
            let id = &item.target.id;
            if refusals
                .iter()
                .any(|refusal| refusal.object.as_deref() == Some(id))
            {
                continue;
            }
            // The controller sees these by their marks.
            refusals.extend(
                platform
                    .owner(id)
                    .map(|owner| item.target.locate(admit::root_owned(&owner))),
            );
            let resource = item
                .kind
                .as_ref()
                .map_or_else(|_| kinds::plural(&id.kind), |kind| kind.plural.clone());
            let doubts = [
                not_granted(footing, platform, id, &resource),
                unpruned(footing, item).filter(|_| self.cascades()),
            ];
            let doubts = doubts
                .into_iter()
                .flatten()
                .filter(|doubt| !is_waived(doubt, &item.target.object()));
            warnings.extend(doubts.map(|problem| item.target.locate(problem)));
        }
        match own_namespace(footing, &declaration, platform) {
            Ok(doubt) => warnings
                .extend(doubt.filter(|doubt| !is_waived(doubt, &self.entry.manifest.object))),
            Err(refusal) => refusals.push(refusal),
        }
        *if refusals.is_empty() {
            &mut self.declaration
        } else {
            &mut self.refused
        } = Some(declaration);
        self.report(refusals, Finding::error);
        self.report(warnings, Finding::warning);
    }
}

/// Only a warning, since another RootSync may grant more.
fn not_granted(
    footing: &Footing,
    platform: &Platform,
    id: &ObjectId,
    resource: &str,
) -> Option<Problem> {
    let (home, account) = footing.account.as_ref()?;
    let verb = platform::lacking_verb(
        &platform.roles((home, account), &id.namespace)?,
        id,
        resource,
    )?;
    let message = format!(
        "the platform does not let the account {home}/{account} {verb} {resource} here, so the \
         API server will refuse it; ask the platform team for the kind"
    );
    Some(Problem::new(code::NOT_GRANTED, message))
}

fn unpruned(footing: &Footing, item: &Declared) -> Option<Problem> {
    let own = item.directives.options;
    let common = footing.settings.options;
    let is_meant_to_stay = own.prune == Consent::Withheld && common.prune != Consent::Withheld;
    let message = "metadata.annotations has Prune=false, but the object is still deleted with its Application; \
     add Delete=false";
    (is_meant_to_stay
        && own.delete == Consent::Given
        && !item.is_hook()
        && !item.target.id.is_crd())
    .then(|| Problem::new(code::UNPRUNED_BUT_DELETED, message))
}

/// The controller's refusal of `CreateNamespace=true`, or a warning if it would have to wait for
/// the Namespace.
fn own_namespace(
    footing: &Footing,
    declaration: &Declaration,
    platform: &Platform,
) -> Result<Option<Problem>, Problem> {
    let bounds = footing.bounds();
    let settings = &footing.settings;
    let id = ObjectId::of_namespace(bounds.place.namespace);
    if !settings.options.create_namespace || id.name.is_empty() || declaration.declares(&id) {
        return Ok(None);
    }
    let metadata = settings
        .spec
        .sync_policy
        .managed_namespace_metadata
        .as_ref();
    let owner = platform.owner(&id);
    let is_given = owner.is_some();
    admit::namespace(bounds, metadata, owner).map_err(|refusal| {
        Problem::new(
            refusal.code,
            format!(
                "spec.syncPolicy.managedNamespaceMetadata: {id}: {}",
                refusal.message
            ),
        )
    })?;
    let message = "spec.syncPolicy.syncOptions has CreateNamespace=true, but the project may not create a \
     Namespace, and the platform declares none of that name; unless it exists, ask the platform \
     team for it";
    Ok((!is_given && bounds.permits(&id).is_err())
        .then(|| Problem::new(code::UNDECLARED_NAMESPACE, message)))
}
