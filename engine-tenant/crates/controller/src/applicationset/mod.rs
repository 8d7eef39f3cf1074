//! The ApplicationSet controller: one worker for each set, woken by watches, polls and deadlines.

mod members;
mod report;
mod round;
mod writes;

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use tandem_sync::watch::WatchQuery;
use tenant_model::{
    applicationset::{API_VERSION, ApplicationSet, KIND, spec::Policy},
    configuration::Sets,
};
use tenant_state::{informer::Informer, store::Change};
use tokio::{
    sync::{Notify, mpsc},
    task::JoinSet,
    time::sleep,
};
use tracing::error;

use self::round::Worker;
use crate::{context::Context, delivery::Changed};

const PAUSE: Duration = Duration::from_secs(2);

/// The flags of `run` that govern sets.
#[derive(Clone, Copy, Debug, clap::Args)]
#[group(id = "appset")]
pub struct Args {
    /// What every ApplicationSet may do besides creating Applications [default: each set's
    /// applicationsSync]
    #[arg(long, value_name = "POLICY")]
    appset_policy: Option<Policy>,
    /// Let a set's own applicationsSync outrank --appset-policy
    #[arg(long, requires = "appset_policy")]
    appset_policy_override: bool,
}

impl Args {
    /// Where both the flag and the configuration give a policy, each restricts.
    fn policy(self, configured: &Sets, own: Option<Policy>) -> Policy {
        let given = [
            (self.appset_policy, self.appset_policy_override),
            (configured.policy, configured.allows_override),
        ];
        let given = given.into_iter().filter(|(general, _)| general.is_some());
        let each =
            given.map(|(general, allows_override)| Policy::choose(own, general, allows_override));
        each.reduce(Policy::and).or(own).unwrap_or_default()
    }
}

/// A set's namespace and name.
type Key = (String, String);

/// Runs until dropped, which stops every worker.
pub async fn run(context: Context, args: Args) -> Infallible {
    let mut delivery = context.delivery.clone();
    let mut clusters = context.clusters.subscribe();
    let mut changes = context.store.subscribe();
    while context.store.ready().await.is_err() {
        sleep(PAUSE).await;
    }
    tokio::join!(delivery.ready(), context.clusters.ready());
    let (tell, mut changed_sets) = mpsc::unbounded_channel();
    let mut crew = Crew {
        context,
        args,
        tell,
        informers: BTreeMap::new(),
        bells: HashMap::new(),
        tasks: JoinSet::new(),
    };
    crew.watch_namespaces();
    loop {
        tokio::select! {
            Some(key) = changed_sets.recv() => crew.attend(key),
            Some(change) = changes.recv() => match change {
                Change::Application(app) => crew.wake(|(namespace, _)| *namespace == app.namespace),
                Change::Project(_) => {
                    crew.watch_namespaces();
                    crew.wake(|_| true);
                }
            },
            Some(Ok(key)) = crew.tasks.join_next() => {
                crew.bells.remove(&key);
                crew.attend(key);
            }
            Ok(()) = clusters.changed() => crew.wake(|_| true),
            changed = delivery.changed() => crew.wake(|_| changed == Changed::Repositories),
        }
    }
}

struct Crew {
    context: Context,
    args: Args,
    tell: mpsc::UnboundedSender<Key>,
    /// The sets of each namespace whose Applications the engine serves.
    informers: BTreeMap<String, Informer<ApplicationSet>>,
    bells: HashMap<Key, Arc<Notify>>,
    tasks: JoinSet<Key>,
}

impl Crew {
    fn watch_namespaces(&mut self) {
        for namespace in self.context.store.namespaces() {
            let query = WatchQuery::new(API_VERSION, KIND, &namespace);
            let tell = self.tell.clone();
            self.informers.entry(namespace).or_insert_with(|| {
                Informer::start(&self.context.hub, query, move |set, _| {
                    tell.send((set.namespace().into(), set.name().into())).ok();
                })
            });
        }
    }

    /// Any Application may bear on any set beside it, since a set may be waiting for its name.
    fn wake(&self, concerns: impl Fn(&Key) -> bool) {
        self.bells
            .iter()
            .filter(|(key, _)| concerns(key))
            .for_each(|(_, bell)| bell.notify_one());
    }

    /// Wakes a set's worker, or starts one.
    fn attend(&mut self, key: Key) {
        if let Some(bell) = self.bells.get(&key) {
            return bell.notify_one();
        }
        let Some(informer) = self
            .informers
            .get(&key.0)
            .filter(|informer| informer.get(&key.0, &key.1).is_some())
        else {
            return;
        };
        let bell = self.bells.entry(key.clone()).or_default().clone();
        let work =
            Worker::new(self.context.clone(), self.args).run(informer.clone(), key.clone(), bell);
        self.tasks.spawn(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                error!(set = key.1, "the worker has crashed, and starts again");
                sleep(PAUSE).await;
            }
            key
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tandem_manifest::Object;
    use tenant_model::configuration::{Configuration, PARAMETERS};

    use super::{Policy::*, *};

    #[test]
    fn the_configured_policy_outranks_a_sets_own_unless_it_allows_that_and_the_flag_restricts_it_further()
     {
        for (flag, configured, allows_override, own, expected) in [
            (None, "", "", Some(CreateUpdate), CreateUpdate),
            (None, "create-only", "", Some(Sync), CreateOnly),
            (None, "sync", "false", Some(CreateOnly), Sync),
            (None, "create-only", "true", Some(Sync), Sync),
            (None, "create-update", "true", None, CreateUpdate),
            (Some(Sync), "", "true", Some(CreateOnly), Sync),
            (Some(Sync), "create-update", "", None, CreateUpdate),
            (Some(CreateDelete), "create-update", "", None, CreateOnly),
        ] {
            let parameters = json!({
                "applicationsetcontroller.policy": configured,
                "applicationsetcontroller.enable.policy.override": allows_override,
            });
            let config_map = Object(
                json!({"kind": "ConfigMap", "metadata": {"name": PARAMETERS}, "data": parameters}),
            );
            let configuration = Configuration::read(&[Arc::new(config_map)]);
            let args = Args {
                appset_policy: flag,
                appset_policy_override: false,
            };
            assert_eq!(
                args.policy(&configuration.sets, own),
                expected,
                "{flag:?} {configured}"
            );
        }
    }
}
