//! The ApplicationSet controller: one worker for each set, woken by watches, polls and deadlines.
//!
//! A [`worker`] runs the set's generators through [`generation`], makes a plan, and carries it out
//! through [`writes`]. [`rollout`] then starts the syncs that are due, and [`status`] reports.

mod alerts;
mod audit;
mod finalize;
mod generation;
mod members;
mod rollout;
mod status;
mod worker;
mod writes;

use std::{collections::BTreeMap, convert::Infallible, fmt, sync::Arc, time::Duration};

use tandem_service::supervisor::{Restart, Supervisor};
use tandem_sync::watch::WatchQuery;
use tenant_model::{
    applicationset::{API_VERSION, ApplicationSet, KIND, spec::ApplicationsSync},
    configuration::SetSettings,
};
use tenant_state::{informer::Informer, store::Change};
use tokio::{
    sync::{Notify, mpsc},
    time::sleep,
};

use self::worker::Worker;
use crate::{context::Context, integrations::ChangedSetting};

const STORE_RETRY: Duration = Duration::from_secs(2);
const RESTART: Restart = Restart::Always {
    delay_after_panic: Duration::from_secs(2),
};

/// The flags of `run` that govern sets.
#[derive(Clone, Copy, Debug, clap::Args)]
#[group(id = "appset")]
pub struct Args {
    /// What every ApplicationSet may do besides creating Applications [default: each set's
    /// applicationsSync]
    #[arg(long, value_name = "POLICY")]
    appset_policy: Option<ApplicationsSync>,
    /// Let a set's own applicationsSync outrank --appset-policy
    #[arg(long, requires = "appset_policy")]
    appset_policy_override: bool,
}

impl Args {
    /// Where both the flag and the configuration give a policy, each restricts.
    fn policy(self, configured: &SetSettings, own: Option<ApplicationsSync>) -> ApplicationsSync {
        let given = [
            (self.appset_policy, self.appset_policy_override),
            (configured.policy, configured.allows_override),
        ];
        given
            .into_iter()
            .filter(|(general, _)| general.is_some())
            .map(|(general, allows_override)| {
                ApplicationsSync::choose(own, general, allows_override)
            })
            .reduce(ApplicationsSync::and)
            .or(own)
            .unwrap_or_default()
    }
}

/// Identifies a set.
#[derive(Clone, PartialEq, Eq, Hash)]
struct SetKey {
    namespace: String,
    name: String,
}

impl fmt::Display for SetKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Runs until dropped, which stops every worker.
pub async fn run(context: Context, args: Args) -> Infallible {
    let mut integrations = context.integrations.clone();
    let mut clusters = context.clusters.subscribe();
    let mut changes = context.store.subscribe();
    while context.store.ready().await.is_err() {
        sleep(STORE_RETRY).await;
    }
    tokio::join!(integrations.ready(), context.clusters.ready());
    let (change_sender, mut changed_sets) = mpsc::unbounded_channel();
    let mut workers = Workers {
        context,
        args,
        change_sender,
        informers: BTreeMap::new(),
        supervisor: Supervisor::new(RESTART),
    };
    workers.watch_namespaces();
    loop {
        tokio::select! {
            Some(key) = changed_sets.recv() => workers.wake_or_start(key),
            Some(change) = changes.recv() => match change {
                // Any Application may concern any set beside it, since a set may be waiting for its
                // name.
                Change::Application(app) => workers.wake(|key| key.namespace == app.namespace),
                Change::Project(_) => {
                    workers.watch_namespaces();
                    workers.wake(|_| true);
                }
            },
            key = workers.supervisor.next_exit() => workers.wake_or_start(key),
            Ok(()) = clusters.changed() => workers.wake(|_| true),
            changed = integrations.changed() => if changed == ChangedSetting::Repositories {
                workers.wake(|_| true);
            },
        }
    }
}

struct Workers {
    context: Context,
    args: Args,
    /// Where the informers send the sets that have changed.
    change_sender: mpsc::UnboundedSender<SetKey>,
    /// The sets of each namespace whose Applications the engine serves.
    informers: BTreeMap<String, Informer<ApplicationSet>>,
    supervisor: Supervisor<SetKey, Arc<Notify>>,
}

impl Workers {
    fn watch_namespaces(&mut self) {
        for namespace in self.context.store.namespaces() {
            if self.informers.contains_key(&namespace) {
                continue;
            }
            let query = WatchQuery::new(API_VERSION, KIND, &namespace);
            let sender = self.change_sender.clone();
            let informer = Informer::start(&self.context.hub, query, move |set, _| {
                let key = SetKey {
                    namespace: set.namespace().into(),
                    name: set.name().into(),
                };
                sender.send(key).ok();
            });
            self.informers.insert(namespace, informer);
        }
    }

    fn wake(&self, is_chosen: impl Fn(&SetKey) -> bool) {
        for (key, wake) in self.supervisor.mailboxes() {
            if is_chosen(key) {
                wake.notify_one();
            }
        }
    }

    fn wake_or_start(&mut self, key: SetKey) {
        if let Some(wake) = self.supervisor.mailbox(&key) {
            wake.notify_one();
        } else if let Some(sets) = self.informers.get(&key.namespace)
            && sets.get(&key.namespace, &key.name).is_some()
        {
            let wake = Arc::new(Notify::new());
            let worker = Worker::new(self.context.clone(), self.args);
            let work = worker.run(sets.clone(), key.clone(), wake.clone());
            self.supervisor.start(key, wake, work);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tandem_manifest::Object;
    use tenant_model::configuration::{Configuration, PARAMETERS};

    use super::{ApplicationsSync::*, *};

    #[test]
    fn the_configured_policy_outranks_a_sets_own_by_default_and_the_flag_restricts_it() {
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
