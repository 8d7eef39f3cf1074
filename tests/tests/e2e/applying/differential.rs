//! The engine against the real `kubectl apply`. Each gets the same manifests in a namespace of its
//! own, and after each round of changes the two namespaces must hold the same objects.

use std::env;

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::Value;
use tandem_manifest::{
    Object,
    ownership::{ENGINE_LABEL, Engine},
    yaml,
};
use tandem_sync::drift::declarable;
use tandem_tests::{
    root::Root,
    sandbox::{Sandbox, eventually},
};

use crate::applying::{
    generator::{Draft, FAMILIES, WIDGET_SCHEMAS},
    reports_no_drift, root_rests, widgets,
};

struct Trial<'a> {
    root: Root<'a>,
    /// The namespace that only kubectl writes to.
    oracle: String,
    widget_version: &'static str,
    drafts: Vec<Draft>,
    random: Rng,
}

#[tokio::test]
async fn the_engine_makes_what_kubectl_apply_makes() -> Result<()> {
    compare(1, 6).await
}

#[tokio::test]
#[ignore = "long; TANDEM_SEED and TANDEM_ROUNDS choose the run"]
async fn a_long_comparison_with_kubectl() -> Result<()> {
    let seed = env::var("TANDEM_SEED").map_or(Ok(fastrand::u64(..1 << 32)), |seed| seed.parse())?;
    compare(
        seed,
        env::var("TANDEM_ROUNDS").map_or(Ok(30), |rounds| rounds.parse())?,
    )
    .await
}

async fn compare(seed: u64, rounds: usize) -> Result<()> {
    eprintln!("TANDEM_SEED={seed}");
    // With no controllers, nothing but the two appliers writes.
    let cluster = Sandbox::bare().await;
    let root = Root::start(&cluster).await?;
    let oracle = cluster.namespace("oracle").await?;
    let mut trial = Trial {
        root,
        oracle,
        widget_version: "v1beta1",
        drafts: Vec::new(),
        random: Rng::with_seed(seed),
    };
    for round in 0..rounds {
        trial
            .change_the_crd(round * WIDGET_SCHEMAS.len() / rounds)
            .await?;
        let mut next: Vec<_> = trial
            .drafts
            .iter()
            .map(|draft| draft.changed(&mut trial.random))
            .collect();
        if round % 4 == 0 {
            next.extend(trial.add_objects().await?);
        }
        trial.apply(next).await?;
        trial.expect_the_same_objects(round).await?;
        reports_no_drift(&trial.root).await?;
    }
    let audit = cluster.audit();
    trial.root.engine.restart().await?;
    trial.root.command(&["sync"]).await.exits(0);
    root_rests(&trial.root, &audit).await;
    Ok(())
}

impl Trial<'_> {
    /// The last schema comes with the end of the version at which the Widgets have been applied.
    async fn change_the_crd(&mut self, stage: usize) -> Result<()> {
        let versions: &[&str] = if stage + 1 < WIDGET_SCHEMAS.len() {
            &["v1beta1", "v1"]
        } else {
            &["v1"]
        };
        self.widget_version = versions[0];
        self.root
            .cluster
            .apply(&self.root.fill(&widgets(versions, WIDGET_SCHEMAS[stage])))
            .await?;
        let probe = Object(serde_json::json!({
            "apiVersion": self.widgets(),
            "kind": "Widget",
            "metadata": {"generateName": "probe-", "namespace": "default"},
            "spec": {},
        }));
        eventually("the server uses the new schema", async || {
            let has_default = !self
                .root
                .cluster
                .create(&probe)
                .await?
                .text("/spec/colour")
                .is_empty();
            ensure!(has_default == WIDGET_SCHEMAS[stage].contains("colour"));
            Ok(())
        })
        .await;
        Ok(())
    }

    fn widgets(&self) -> String {
        format!("{}.example.com/{}", self.root.ns, self.widget_version)
    }

    /// Two more of each kind: one that is new, and one that kubectl has applied earlier from
    /// another manifest.
    async fn add_objects(&mut self) -> Result<Vec<Draft>> {
        let number = self.drafts.len();
        let mut draw = |number| {
            Vec::from_iter(
                FAMILIES
                    .iter()
                    .map(|family| Draft::new(family, number, &mut self.random)),
            )
        };
        let new = draw(number);
        let earlier = draw(number + 1);
        let earlier: Vec<_> = earlier.into_iter().map(Draft::for_adoption).collect();
        for namespace in [&self.oracle, &self.root.ns] {
            ensure!(
                self.kubectl_apply(namespace, &earlier)
                    .await
                    .iter()
                    .all(|accepted| *accepted)
            );
        }
        let adopted = earlier
            .iter()
            .map(|draft| draft.changed(&mut self.random).changed(&mut self.random));
        let next = adopted.chain(new).collect();
        self.drafts.extend(earlier);
        Ok(next)
    }

    /// Gives Git each change that kubectl accepts. `next` starts with the successors of the present
    /// drafts.
    async fn apply(&mut self, next: Vec<Draft>) -> Result<()> {
        let accepted = self.kubectl_apply(&self.oracle, &next).await;
        let refused = accepted.iter().filter(|accepted| !**accepted).count();
        ensure!(
            refused * 5 <= next.len(),
            "kubectl refuses {refused} of {} manifests",
            next.len()
        );
        for (index, draft) in next
            .into_iter()
            .enumerate()
            .filter(|(index, _)| accepted[*index])
        {
            match self
                .drafts
                .get_mut(index)
                .filter(|old| old.name == draft.name)
            {
                Some(old) => *old = draft,
                None => self.drafts.push(draft),
            }
        }
        self.root
            .sync(&[("all.yaml", &self.text(&self.root.ns, &self.drafts))])
            .await
            .map(drop)
    }

    fn text(&self, namespace: &str, drafts: &[Draft]) -> String {
        drafts
            .iter()
            .map(|draft| format!("---\n{}\n", draft.manifest(namespace, &self.widgets()).0))
            .collect()
    }

    /// Returns for each whether it was accepted.
    async fn kubectl_apply(&self, namespace: &str, drafts: &[Draft]) -> Vec<bool> {
        let kubectl = self
            .root
            .cluster
            .admin()
            .kubectl()
            .args(["apply", "-o", "name", "-f", "-"]);
        let output = kubectl.stdin(self.text(namespace, drafts)).output().await;
        let names: Vec<_> = output
            .stdout
            .lines()
            .filter_map(|line| Some(line.split_once('/')?.1))
            .collect();
        drafts
            .iter()
            .map(|draft| names.contains(&draft.name.as_str()))
            .collect()
    }

    async fn expect_the_same_objects(&self, round: usize) -> Result<()> {
        let mut differences = Vec::new();
        for draft in &self.drafts {
            let manifest = draft.manifest(&self.root.ns, &self.widgets());
            let kind = format!("{}/{}", manifest.api_version(), manifest.kind());
            let expected = comparable(
                &self
                    .root
                    .cluster
                    .get(&kind, &self.oracle, &draft.name)
                    .await?,
            );
            let found = comparable(
                &self
                    .root
                    .cluster
                    .get(&kind, &self.root.ns, &draft.name)
                    .await?,
            );
            if found != expected {
                let difference = json_patch::diff(&expected, &found);
                let manifest = yaml::to_string(&manifest.0);
                differences.push(format!(
                    "{manifest}From kubectl's result to the engine's: {difference}\n"
                ));
            }
        }
        ensure!(
            differences.is_empty(),
            "after round {round}:\n{}",
            differences.join("\n")
        );
        Ok(())
    }
}

/// The object without each applier's own metadata, and without what the server allocates separately
/// in each namespace.
fn comparable(live: &Object) -> Value {
    let mut object = declarable(live);
    let notes = [
        Engine::Root.annotations(),
        &[
            "kubectl.kubernetes.io/last-applied-configuration",
            ENGINE_LABEL,
        ],
    ]
    .concat();
    object.metadata_mut().remove("namespace");
    for map in ["labels", "annotations"] {
        let mut entries = object.0["metadata"][map]
            .as_object()
            .cloned()
            .unwrap_or_default();
        entries.retain(|key, _| !notes.contains(&key.as_str()));
        object.0["metadata"][map] = entries.into();
    }
    for allocated in [
        "clusterIP",
        "clusterIPs",
        "healthCheckNodePort",
        "ports/0/nodePort",
        "ports/1/nodePort",
    ] {
        if let Some(value) = object.0.pointer_mut(&format!("/spec/{allocated}")) {
            *value = "allocated".into();
        }
    }
    object.0
}
