//! Renders an Application as the controller does, and opens its inventory. Nothing here changes an
//! object.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use tandem_manifest::{Object, ObjectId, Owner, mask, ownership::Engine};
use tandem_source::{
    git::{self, Mirrors},
    render::{self, Renderer, Turns},
};
use tandem_sync::{Applier, Cluster, applier::ApplierConfig, watch::SharedInformers};
use tempfile::TempDir;
use tenant_model::{
    application::{AppKey, Application, shown},
    cluster,
};
use tenant_state::{
    capabilities::Capabilities,
    clusters::Clusters,
    desired,
    desired::{Desired, Order},
    scope,
    scope::Scope,
    setting::Setting,
    source::{Reader, Repositories},
    store::Store,
};

use super::{Error, Result, Seat, Session, apps::App};

/// The engine's own cluster.
pub(super) const LOCAL_SERVER: &str = "https://kubernetes.default.svc";
/// Comparisons at one time, so that callers cannot crowd out the controller.
const TURNS: usize = 4;
/// A page that reloads itself does not fetch each time.
const FETCH_KEPT: Duration = Duration::from_secs(10);

/// What it takes to render an Application as the controller does.
pub struct Workshop {
    pub(super) store: Store,
    pub(super) clusters: Clusters,
    reader: Reader,
    capabilities: Capabilities,
    turns: Turns,
    _scratch: Option<TempDir>,
}

impl Workshop {
    pub(super) fn new(store: Store, clusters: Clusters, reader: Reader) -> Self {
        Self {
            store,
            clusters,
            reader,
            capabilities: Capabilities::default(),
            turns: Turns::among(TURNS),
            _scratch: None,
        }
    }

    /// On a person's machine, where no cluster Secret's credential plugin may run and no private
    /// mirror may stay.
    async fn for_command(hub: &Cluster, namespace: &str) -> Result<Self> {
        let store = Store::start(hub, namespace, &[]);
        let mut repositories =
            Setting::follow(hub, Repositories::queries(namespace), Repositories::parse);
        store.ready().await?;
        repositories.ready().await;
        let scratch = tempfile::tempdir()
            .map_err(|error| Error::unavailable(format!("cannot make a folder: {error}")))?;
        let mirrors = Mirrors::new(git::Settings::new(scratch.path().join("git")));
        let renderer = Renderer::new(render::Settings {
            scratch: scratch.path().join("render"),
            ..Default::default()
        });
        let reader = Reader::new(mirrors, renderer, repositories);
        Ok(Self {
            _scratch: Some(scratch),
            ..Self::new(store, Clusters::only(hub), reader)
        })
    }
}

fn is_local(app: &Application) -> bool {
    let destination = &app.outline().destination;
    destination.server.trim_end_matches('/') == LOCAL_SERVER || destination.name == "in-cluster"
}

fn require_local(app: &Application) -> Result<()> {
    let message = "the application deploys to another cluster, which only the engine reaches; pass --server and \
     --auth-token";
    is_local(app)
        .then_some(())
        .ok_or_else(|| Error::bad(message))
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
            .any(|it| it.id == *id && it.requires_pruning),
        None => store.namespaces().contains(&key.namespace),
    }
}

impl Session {
    pub(super) async fn workshop(&self) -> Result<&Workshop> {
        match &*self.seat {
            Seat::Engine(principal) => Ok(&principal.api.workshop),
            Seat::Command(cell) => {
                cell.get_or_try_init(|| Workshop::for_command(&self.hub, &self.namespace))
                    .await
            }
        }
    }

    pub(super) async fn scope(&self, app: &App) -> Result<Scope> {
        if self.principal().is_none() {
            require_local(app)?;
        }
        let Workshop {
            store, clusters, ..
        } = self.workshop().await?;
        Scope::of(app, store, clusters, &self.namespace).map_err(|error| match error {
            scope::Error::Invalid(problems) => problems.into(),
            scope::Error::Cluster(cluster::Error::NotRegistered(problem)) => vec![problem].into(),
            scope::Error::Cluster(cluster::Error::Unavailable(problem)) => {
                Error::of(StatusCode::SERVICE_UNAVAILABLE, &[problem])
            }
        })
    }

    /// Where an Application's objects are. The engine reads there as the Application's account and
    /// within its project; a command reads as its user.
    pub(super) async fn destination(&self, app: &App) -> Result<(Cluster, Option<Scope>)> {
        if self.principal().is_none() {
            return require_local(app).map(|()| (self.hub.clone(), None));
        }
        self.scope(app)
            .await
            .map(|scope| (scope.cluster.clone(), Some(scope)))
    }

    /// Renders at `revision`, or else at the revisions that the status speaks of.
    pub(super) async fn render(
        &self,
        app: &App,
        scope: &Scope,
        revision: &str,
    ) -> Result<Arc<Desired>> {
        let from = scope.settings.spec.from.clone();
        let pins = match revision {
            "" => shown::revisions(app).unwrap_or_default().list().to_vec(),
            _ => vec![revision.to_owned()],
        };
        self.check_revisions(app, &scope.settings, &pins)?;
        let age = if revision.is_empty() {
            FETCH_KEPT
        } else {
            Duration::ZERO
        };
        let owner = AppKey::of(app).owner(&self.namespace);
        let since = Instant::now().checked_sub(age).unwrap_or(Instant::now());
        let order = Order {
            owner,
            scope: scope.clone(),
            from,
            pins,
            since,
            previous: None,
            uncached: false,
        };
        let workshop = self.workshop().await?;
        let _turn = workshop.turns.take(scope.project.name()).await;
        Ok(desired::load(&workshop.reader, &workshop.capabilities, order).await?)
    }

    /// The objects and hooks that an Application declares, with Secrets' values hidden, and the
    /// revisions.
    pub async fn manifests(&self, app: &App, revision: &str) -> Result<(Vec<Object>, Vec<String>)> {
        let desired = self.render(app, &self.scope(app).await?, revision).await?;
        let mut objects: Vec<_> = desired
            .declaration
            .items
            .iter()
            .map(|item| item.target.object())
            .collect();
        objects.iter_mut().for_each(mask::object);
        Ok((objects, desired.at.list().to_vec()))
    }

    /// An Application's objects as its stored inventory has them.
    pub(super) async fn read_only_applier(&self, app: &App, scope: &Scope) -> Result<Applier> {
        let store = self.workshop().await?.store.clone();
        let namespace = self.namespace.clone();
        let setup = ApplierConfig {
            owner: AppKey::of(app).owner(&self.namespace),
            cluster: scope.cluster.clone(),
            destination: scope.server.clone(),
            inventory_cluster: self.hub.clone(),
            namespace: self.namespace.clone(),
            informers: SharedInformers::new(Engine::Tenant, Arc::new(|_| None)),
            may_adopt: Arc::new(move |other, id| has_given_up(&store, &namespace, other, id)),
            ownership: None,
        };
        Ok(Applier::open(setup).await?)
    }
}
