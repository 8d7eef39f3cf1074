//! Renders an Application as the controller does, and opens its inventory. Nothing here changes an
//! object.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use tandem_manifest::{Object, ObjectId, Owner, mask, ownership::Engine};
use tandem_source::{
    FairSemaphore,
    git::{self, Mirrors},
    render::{self, Renderer},
};
use tandem_sync::{Applier, Cluster, applier::ApplierConfig, watch::SharedInformers};
use tempfile::TempDir;
use tenant_model::{
    application::{AppKey, Application, reviewed},
    cluster,
};
use tenant_state::{
    capabilities::DiscoveryCache,
    clusters::Clusters,
    desired::{self, Desired, LoadRequest},
    scope::{self, AppScope},
    source::{Repositories, SourceReader},
    store::Store,
    watched_config::WatchedConfig,
};

use super::{Error, Result, Session, apps::App, session::Mode};

/// The engine's own cluster.
pub(super) const LOCAL_SERVER: &str = "https://kubernetes.default.svc";
/// Comparisons at one time, so that callers cannot crowd out the controller.
const MAX_COMPARISONS: usize = 4;
/// A page that reloads itself does not fetch each time.
const MAX_FETCH_AGE: Duration = Duration::from_secs(10);

/// Everything that is needed to render an Application as the controller does.
pub struct RenderContext {
    pub(super) store: Store,
    pub(super) clusters: Clusters,
    reader: SourceReader,
    capabilities: DiscoveryCache,
    comparisons: FairSemaphore,
    _scratch: Option<TempDir>,
}

impl RenderContext {
    pub(super) fn new(store: Store, clusters: Clusters, reader: SourceReader) -> Self {
        Self {
            store,
            clusters,
            reader,
            capabilities: DiscoveryCache::default(),
            comparisons: FairSemaphore::reserving_one(MAX_COMPARISONS),
            _scratch: None,
        }
    }

    /// The context for a command on a user's machine. There no cluster Secret's credential plugin
    /// may run, and no mirror of a private repository may be left behind.
    async fn for_command(hub: &Cluster, namespace: &str) -> Result<Self> {
        let store = Store::start(hub, namespace, &[]);
        let mut repositories =
            WatchedConfig::watch(hub, Repositories::queries(namespace), Repositories::parse);
        store.ready().await?;
        repositories.ready().await;
        let scratch = tempfile::tempdir()
            .map_err(|error| Error::unavailable(format!("cannot make a folder: {error}")))?;
        let mirrors = Mirrors::new(git::Settings::new(scratch.path().join("git")));
        let renderer = Renderer::new(render::Settings {
            scratch: scratch.path().join("render"),
            ..Default::default()
        });
        let reader = SourceReader::new(mirrors, renderer, repositories);
        Ok(Self {
            _scratch: Some(scratch),
            ..Self::new(store, Clusters::only(hub), reader)
        })
    }
}

/// What an Application declares.
pub struct Manifests {
    /// The objects and hooks, with Secrets' values hidden.
    pub objects: Vec<Object>,
    /// The revisions that were rendered.
    pub revisions: Vec<String>,
}

fn is_local(app: &Application) -> bool {
    let destination = &app.outline().destination;
    destination.server.trim_end_matches('/') == LOCAL_SERVER || destination.name == "in-cluster"
}

fn require_local(app: &Application) -> Result<()> {
    if is_local(app) {
        return Ok(());
    }
    Err(Error::bad_request(
        "the application deploys to another cluster, which only the engine reaches; pass --server \
         and --auth-token",
    ))
}

/// Whether an object's owner is an Application that is gone or no longer declares it, so that a
/// sync would adopt it.
fn has_given_up(store: &Store, engine_namespace: &str, owner: &Owner, id: &ObjectId) -> bool {
    let Some(key) = AppKey::of_owner(owner, engine_namespace) else {
        return false;
    };
    match store.application(&key) {
        Some(app) => app
            .status()
            .resources
            .iter()
            .any(|resource| resource.id == *id && resource.requires_pruning),
        None => store.namespaces().contains(&key.namespace),
    }
}

impl Session {
    pub(super) async fn render_context(&self) -> Result<&RenderContext> {
        match &*self.mode {
            Mode::Engine(principal) => Ok(&principal.api.render_context),
            Mode::Kubeconfig(cell) => {
                cell.get_or_try_init(|| RenderContext::for_command(&self.hub, &self.namespace))
                    .await
            }
        }
    }

    /// An Application's project, destination and settings. A command may only use its own cluster.
    pub(super) async fn scope(&self, app: &App) -> Result<AppScope> {
        if self.principal().is_none() {
            require_local(app)?;
        }
        let RenderContext {
            store, clusters, ..
        } = self.render_context().await?;
        AppScope::of(app, store, clusters, &self.namespace).map_err(|error| match error {
            scope::Error::Invalid(problems) => problems.into(),
            scope::Error::Cluster(cluster::Error::NotRegistered(problem)) => vec![problem].into(),
            scope::Error::Cluster(cluster::Error::Unavailable(problem)) => {
                Error::of(StatusCode::SERVICE_UNAVAILABLE, &[problem])
            }
        })
    }

    /// Where an Application's objects are. The engine reads there as the Application's account and
    /// within its project; a command reads as its user.
    pub(super) async fn destination(&self, app: &App) -> Result<(Cluster, Option<AppScope>)> {
        if self.principal().is_none() {
            require_local(app)?;
            return Ok((self.hub.clone(), None));
        }
        let scope = self.scope(app).await?;
        Ok((scope.cluster.clone(), Some(scope)))
    }

    /// Renders at `revision`, or else at the revisions that the controller last compared.
    pub(super) async fn render(
        &self,
        app: &App,
        scope: &AppScope,
        revision: &str,
    ) -> Result<Arc<Desired>> {
        let from = scope.settings.spec.from.clone();
        let pins = match revision {
            "" => reviewed::revisions(app).unwrap_or_default().list().to_vec(),
            _ => vec![revision.to_owned()],
        };
        self.check_revisions(app, &scope.settings, &pins)?;
        let age = if revision.is_empty() {
            MAX_FETCH_AGE
        } else {
            Duration::ZERO
        };
        let owner = AppKey::of(app).owner(&self.namespace);
        let since = Instant::now().checked_sub(age).unwrap_or(Instant::now());
        let order = LoadRequest {
            owner,
            scope: scope.clone(),
            from,
            pins,
            since,
            previous: None,
            uncached: false,
        };
        let render_context = self.render_context().await?;
        let _permit = render_context
            .comparisons
            .acquire(scope.project.name())
            .await;
        Ok(desired::load(&render_context.reader, &render_context.capabilities, order).await?)
    }

    /// Renders an Application at `revision`; if that is empty, at the revisions last compared.
    pub async fn manifests(&self, app: &App, revision: &str) -> Result<Manifests> {
        let scope = self.scope(app).await?;
        let desired = self.render(app, &scope, revision).await?;
        let mut objects = Vec::new();
        for item in &desired.declaration.items {
            let mut object = item.target.object();
            mask::object(&mut object);
            objects.push(object);
        }
        Ok(Manifests {
            objects,
            revisions: desired.at.list().to_vec(),
        })
    }

    /// An Application's objects as its stored inventory has them.
    pub(super) async fn read_only_applier(&self, app: &App, scope: &AppScope) -> Result<Applier> {
        let store = self.render_context().await?.store.clone();
        let namespace = self.namespace.clone();
        let config = ApplierConfig {
            owner: AppKey::of(app).owner(&self.namespace),
            cluster: scope.cluster.clone(),
            destination: scope.server.clone(),
            inventory_cluster: self.hub.clone(),
            namespace: self.namespace.clone(),
            informers: SharedInformers::new(Engine::Tenant, Arc::new(|_| None)),
            may_adopt: Arc::new(move |other, id| has_given_up(&store, &namespace, other, id)),
            ownership: None,
        };
        Ok(Applier::open(config).await?)
    }
}
