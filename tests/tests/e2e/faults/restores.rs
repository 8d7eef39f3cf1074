//! Restores and lost inventories, under both engines at once. An object that was removed from Git
//! must not remain in the cluster unreported.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    root::Root,
    sandbox::{FaultProxy, Sandbox, eventually_eq},
    tenant::{Tenant, config_map, shared_cluster},
};

use crate::faults::replica::{self, OwnCluster};

const INVENTORY: &str = "tandem.gitops/inventory";

struct Both {
    root: Root<'static>,
    team: Tenant,
    _proxy: FaultProxy,
}

impl Both {
    /// Each engine has the ConfigMap `NAME-stays` and the ServiceAccount `NAME-goes`, in the team's
    /// namespace.
    async fn start(cluster: &'static Sandbox) -> Result<Self> {
        let root = Root::start(cluster).await?;
        let (team, _proxy) = replica::team(cluster, &[]).await?;
        let both = Self { root, team, _proxy };
        both.push("1", true);
        both.team.app("web", json!({})).await?;
        both.synced().await?;
        Ok(both)
    }

    fn push(&self, value: &str, with_account: bool) {
        let objects = |name: &str| {
            let account = json!({
                "apiVersion": "v1",
                "kind": "ServiceAccount",
                "metadata": {"name": format!("{name}-goes")},
            });
            let mut objects = vec![config_map(&format!("{name}-stays"), value)];
            objects.extend(with_account.then_some(account));
            objects
                .iter_mut()
                .for_each(|object| object["metadata"]["namespace"] = json!(self.team.namespace));
            objects
        };
        let text: String = objects("root")
            .iter()
            .map(|object| format!("---\n{object}\n"))
            .collect();
        self.root.push(&[("all.yaml", &text)]);
        self.team.push("web", &objects("web"));
    }

    async fn synced(&self) -> Result<()> {
        self.root.synced(&self.root.repo.head()).await?;
        self.team
            .wait_synced("web", &self.team.repo.head())
            .await
            .map(drop)
    }

    async fn accounts(&self) -> Result<Vec<Object>> {
        Ok(self
            .team
            .cluster
            .select(
                "ServiceAccount",
                &self.team.namespace,
                "tandem.gitops/engine",
            )
            .await?)
    }

    async fn inventories(&self) -> Result<Vec<Object>> {
        let cluster = self.team.cluster;
        let roots = cluster.select("Secret", &self.root.home, INVENTORY).await?;
        Ok([
            roots,
            cluster.select("Secret", &self.team.home, INVENTORY).await?,
        ]
        .concat())
    }

    async fn delete(&self, objects: &[Object]) -> Result<()> {
        for object in objects {
            self.team
                .cluster
                .delete(object.kind(), object.namespace(), object.name())
                .await?;
        }
        Ok(())
    }

    async fn wait_until_pruned(&self) -> Result<()> {
        eventually_eq("the accounts are gone", 0, async || {
            Ok(self.accounts().await?.len())
        })
        .await;
        self.synced().await
    }

    async fn approve_once_held(&self) -> Result<()> {
        self.root.mentions("heldDeletions", "root-goes").await?;
        self.team
            .wait_held("web", &["ServiceAccount/web-goes"])
            .await?;
        assert_eq!(self.accounts().await?.len(), 2);
        self.root.synced(&self.root.repo.head()).await?;
        self.root
            .command(&["approve", &self.root.repo.head()])
            .await
            .exits(0);
        self.team.cli("app confirm-deletion web").succeeds().await;
        self.wait_until_pruned().await?;
        self.root
            .wait_for("/status/heldDeletions", Value::Null)
            .await
            .map(drop)
    }
}

/// Creates objects as a backup tool does, which gives them new UIDs.
async fn create_again(cluster: &Sandbox, objects: Vec<Object>) -> Result<()> {
    for mut object in objects {
        object
            .metadata_mut()
            .retain(|field, _| ["name", "namespace", "labels", "annotations"].contains(&&**field));
        cluster.create(&object).await?;
    }
    Ok(())
}

async fn put_back(cluster: &Sandbox, inventories: Vec<Object>) -> Result<()> {
    for secret in inventories {
        cluster
            .merge(
                "Secret",
                secret.namespace(),
                secret.name(),
                json!({"data": secret.0["data"]}),
            )
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn after_an_etcd_restore_the_running_engines_apply_and_prune_again() -> Result<()> {
    let own = OwnCluster::start().await?;
    let both = Both::start(own.0).await?;
    let cluster = both.team.cluster;
    cluster.back_up_etcd().await?;
    both.push("2", false);
    both.wait_until_pruned().await?;
    // The restored server must stay behind the engines' watches for the rest of the test.
    for value in 0..300 {
        cluster
            .apply_in(
                "default",
                &config_map("busy", &value.to_string()).to_string(),
            )
            .await?;
    }
    both.push("3", false);
    both.synced().await?;

    cluster.restore_etcd().await?;
    assert!(
        cluster
            .find("ConfigMap", "default", "busy")
            .await?
            .is_none()
    );
    for name in ["root-stays", "web-stays"] {
        cluster
            .wait_for("ConfigMap", &both.team.namespace, name, "/data/key", "3")
            .await?;
    }
    both.wait_until_pruned().await
}

#[tokio::test]
async fn what_comes_back_with_a_new_uid_after_it_left_git_is_held() -> Result<()> {
    let both = Both::start(shared_cluster().await?).await?;
    let accounts = both.accounts().await?;
    let inventories = both.inventories().await?;
    both.push("2", false);
    both.wait_until_pruned().await?;

    create_again(both.team.cluster, accounts).await?;
    put_back(both.team.cluster, inventories).await?;
    both.approve_once_held().await
}

/// Drift repair runs beside the prune, and with many objects it would reach some of them first.
#[tokio::test]
async fn drift_repair_adopts_nothing_that_only_a_restored_inventory_lists() -> Result<()> {
    let cluster = shared_cluster().await?;
    let root = Root::start(cluster).await?;
    let manifests = |value: &str, accounts: usize| {
        let mut stays = config_map("stays", value);
        stays["metadata"]["namespace"] = json!(root.home);
        let mut text = stays.to_string();
        for number in 0..accounts {
            let annotations = json!({"tandem.gitops/deletion": "allowed"});
            let metadata = json!({
                "name": format!("goes-{number}"),
                "namespace": root.home,
                "annotations": annotations,
            });
            text += &format!(
                "\n---\n{}",
                json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
            );
        }
        text
    };
    root.sync(&[("all.yaml", &manifests("1", 60))]).await?;
    let inventories = cluster.select("Secret", &root.home, INVENTORY).await?;
    let accounts = async || {
        cluster
            .select("ServiceAccount", &root.home, "tandem.gitops/engine")
            .await
    };
    let backup = accounts().await?;
    root.sync(&[("all.yaml", &manifests("2", 0))]).await?;
    create_again(cluster, backup).await?;
    put_back(cluster, inventories).await?;

    root.event("InventoryRewritten", "inventory").await;
    root.sync(&[("all.yaml", &manifests("3", 0))]).await?;
    assert_eq!(accounts().await?.len(), 60);
    root.mentions("heldDeletions", "goes-").await?;
    Ok(())
}

#[tokio::test]
async fn inventories_deleted_under_running_engines_are_reported_and_written_again() -> Result<()> {
    let mut both = Both::start(shared_cluster().await?).await?;
    both.delete(&both.inventories().await?).await?;
    eventually_eq("both are back", 2, async || {
        Ok(both.inventories().await?.len())
    })
    .await;
    both.root.event("InventoryRewritten", "inventory").await;
    let is_posted = async || {
        let events = both.team.cluster.list("v1/Event", &both.team.home).await?;
        Ok(events
            .iter()
            .any(|event| event.text("/reason") == "InventoryRewritten"))
    };
    eventually_eq("the Application has an Event", true, is_posted).await;

    for engine in [&mut both.root.engine, &mut both.team.engine] {
        engine.restart().await?;
    }
    both.push("2", false);
    both.wait_until_pruned().await
}

#[tokio::test]
async fn after_inventories_were_lost_with_the_engines_down_what_has_left_git_is_found_and_held()
-> Result<()> {
    let mut both = Both::start(shared_cluster().await?).await?;
    for engine in [&mut both.root.engine, &mut both.team.engine] {
        engine.terminate().await?;
    }
    both.delete(&both.inventories().await?).await?;
    both.push("2", false);
    for engine in [&mut both.root.engine, &mut both.team.engine] {
        engine.restart().await?;
    }
    both.approve_once_held().await
}

#[tokio::test]
async fn objects_of_an_unwatched_kind_are_found_on_request_or_after_an_inventory_restore()
-> Result<()> {
    let mut both = Both::start(shared_cluster().await?).await?;
    let accounts = both.accounts().await?;
    both.push("2", false);
    both.wait_until_pruned().await?;
    both.push("3", false);
    both.synced().await?;
    let inventories = both.inventories().await?;

    create_again(both.team.cluster, accounts).await?;
    both.root.command(&["sync"]).await.exits(1);
    both.team.cli("app get web --hard-refresh").succeeds().await;
    both.approve_once_held().await?;

    both.push("3", true);
    both.synced().await?;
    for engine in [&mut both.root.engine, &mut both.team.engine] {
        engine.terminate().await?;
    }
    put_back(both.team.cluster, inventories).await?;
    both.push("3", false);
    for engine in [&mut both.root.engine, &mut both.team.engine] {
        engine.restart().await?;
    }
    both.approve_once_held().await
}
