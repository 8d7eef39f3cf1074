//! The disruptions that a run injects. Each comes with commits or drift, checks that it took
//! effect, and is undone at its end.

use std::{fs, os::unix::fs::FileExt, path::Path, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;
use tandem_manifest::Object;
use tandem_tests::sandbox::{Call, Fault, eventually, eventually_eq, unique, within};

use crate::faults::{model::APPS, world::World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disruption {
    /// SIGKILL, at a random one of each engine's writes.
    Crash,
    /// SIGTERM just after a commit, and a new start.
    Redeploy,
    ApiServerRestart,
    /// The watches miss some drift, and then expire.
    ExpiredWatches,
    /// 429s, 500s, cut connections, lost answers and delays.
    Storm,
    GitDown,
    GitHangs,
    /// The mirrors on disk are overwritten or removed.
    CorruptMirrors,
    /// The Git servers stop accepting the token that the engines have.
    RotatedToken,
}

impl Disruption {
    pub const ALL: [Self; 9] = [
        Self::Crash,
        Self::Redeploy,
        Self::ApiServerRestart,
        Self::ExpiredWatches,
        Self::Storm,
        Self::GitDown,
        Self::GitHangs,
        Self::CorruptMirrors,
        Self::RotatedToken,
    ];
}

/// About how many writes one of [`World::commit`]'s commits costs the root engine and the tenant
/// engine.
const WRITES: [usize; 2] = [6, 20];

fn is_work(call: &Call) -> bool {
    !["leases", "events"].contains(&call.resource.as_str())
}

impl World {
    pub async fn inject(&mut self, disruption: Disruption) -> Result<()> {
        eprintln!("{disruption:?}");
        match disruption {
            Disruption::Crash => {
                let points = WRITES.map(|writes| self.rng.usize(..writes));
                self.crash(points).await
            }
            Disruption::Redeploy => {
                self.commit();
                for engine in self.engines() {
                    ensure!(engine.terminate().await? == 0);
                    engine.restart().await?;
                }
                Ok(())
            }
            Disruption::ApiServerRestart => {
                self.commit();
                tokio::time::sleep(Duration::from_millis(self.rng.u64(..700))).await;
                self.cluster.stop_api_server();
                self.commit();
                self.cluster.restart_api_server().await?;
                // Their watches back off further at each restart, until a hook's Job waits minutes
                // for its Pod.
                self.cluster.restart_controllers()?;
                self.drift().await
            }
            Disruption::ExpiredWatches => {
                self.proxies.iter().for_each(|proxy| proxy.mute_watches());
                self.drift().await?;
                self.proxies.iter().for_each(|proxy| proxy.expire_watches());
                self.recover().await
            }
            Disruption::Storm => self.storm().await,
            Disruption::GitDown | Disruption::GitHangs => {
                self.git_outage(disruption == Disruption::GitHangs).await
            }
            Disruption::CorruptMirrors => {
                self.recover().await?;
                let remove = self.rng.bool();
                let folders: Vec<_> = self
                    .engines()
                    .map(|engine| engine.cache_dir().join("git"))
                    .collect();
                let corrupted: usize = folders.iter().map(|folder| corrupt(folder, remove)).sum();
                ensure!(corrupted > 0, "there is no mirror to corrupt");
                self.commit();
                self.recover().await
            }
            Disruption::RotatedToken => self.rotate_token().await,
        }
    }

    /// Kills each engine at the write of that number, which the API server may or may not carry
    /// out. A second commit then removes some of what the engine had begun.
    pub async fn crash(&mut self, points: [usize; 2]) -> Result<()> {
        let earlier = self.proxies.each_ref().map(|proxy| proxy.injected().len());
        for (proxy, point) in self.proxies.iter().zip(points) {
            let mut passed = 0;
            let mut last = Some(if self.rng.bool() {
                Fault::LoseAnswer
            } else {
                Fault::Hold
            });
            proxy.rule(move |call| {
                passed += usize::from(is_work(call) && call.is_write());
                (is_work(call) && passed > point).then(|| last.take().unwrap_or(Fault::Hold))
            });
        }
        // One commit may cost fewer writes than that.
        let both_injected = |world: &Self| {
            world
                .proxies
                .iter()
                .zip(earlier)
                .all(|(it, count)| it.injected().len() > count)
        };
        for _ in 0..30 {
            self.commit();
            let probe = async || {
                if both_injected(self) {
                    Ok(())
                } else {
                    anyhow::bail!("not yet")
                }
            };
            if within(
                Duration::from_secs(3),
                "both proxies have injected a fault",
                probe,
            )
            .await
            .is_ok()
            {
                break;
            }
        }
        ensure!(both_injected(self), "an engine has stopped writing");
        for (proxy, count) in self.proxies.iter().zip(earlier) {
            let (call, fault) = &proxy.injected()[count];
            eprintln!(
                "  killed at {} {}/{} ({fault:?})",
                call.verb, call.resource, call.name
            );
        }
        self.engines().for_each(|engine| engine.kill());
        self.commit();
        self.proxies.iter().for_each(|proxy| proxy.heal());
        for engine in self.engines() {
            engine.restart().await?;
        }
        Ok(())
    }

    async fn storm(&mut self) -> Result<()> {
        let wanted = self
            .proxies
            .each_ref()
            .map(|proxy| proxy.injected().len() + 8);
        for proxy in &self.proxies {
            proxy.storm(self.rng.u64(..), 0.35, |_| true);
            proxy.cut_watches();
        }
        while self
            .proxies
            .iter()
            .zip(wanted)
            .any(|(proxy, count)| proxy.injected().len() < count)
        {
            self.commit();
            self.drift().await?;
            tokio::time::sleep(Duration::from_millis(1200)).await;
        }
        self.proxies.iter().for_each(|proxy| proxy.heal());
        Ok(())
    }

    /// Drift must still be repaired during the outage.
    async fn git_outage(&mut self, hangs: bool) -> Result<()> {
        let repos = [&self.root.repo, &self.tenant.repo];
        let before = repos.map(|repo| repo.polls());
        for repo in repos {
            if hangs { repo.hang() } else { repo.fail() }
        }
        if hangs {
            let asked = async || {
                Ok(repos
                    .iter()
                    .zip(before)
                    .all(|(repo, before)| repo.polls() > before))
            };
            eventually_eq("both engines poll the hanging servers", true, asked).await;
        } else {
            self.wait_source_errors().await?;
        }
        self.commit();
        let anchor = crate::faults::model::anchor(&self.model.root());
        self.cluster
            .delete("ConfigMap", &self.tenant.namespace, &anchor)
            .await
            .ok();
        self.cluster
            .wait("ConfigMap", &self.tenant.namespace, &anchor, |_| true)
            .await?;
        self.drift().await?;
        self.root.repo.recover();
        self.tenant.repo.recover();
        Ok(())
    }

    async fn wait_source_errors(&self) -> Result<()> {
        self.root.mentions("source/errors", "TDM20").await?;
        self.tenant
            .wait_condition(APPS[1], "ComparisonError", "TDM20")
            .await
            .map(drop)
    }

    async fn rotate_token(&mut self) -> Result<()> {
        let token = unique("token");
        self.root.repo.require_token(&token);
        self.tenant.repo.require_token(&token);
        self.commit();
        self.wait_source_errors().await?;
        let secret = |namespace: &str, labels, data| {
            let metadata = json!({"namespace": namespace, "name": "git-creds", "labels": labels});
            Object(json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": metadata,
                "stringData": data,
            }))
        };
        let login = json!({"url": self.tenant.repo.url(), "username": "git", "password": token});
        let for_tenant = secret(
            &self.tenant.home,
            json!({"argocd.argoproj.io/secret-type": "repository"}),
            login,
        );
        let for_root = secret(
            &self.root.home,
            json!({}),
            json!({"username": "git", "token": token}),
        );
        self.cluster.apply_object(&for_tenant).await?;
        self.cluster.apply_object(&for_root).await?;
        let git = json!({"spec": {"git": {"auth": "token", "secretRef": {"name": "git-creds"}}}});
        self.cluster
            .merge("RootSync", &self.root.home, &self.root.name, git)
            .await?;
        eventually("both engines log in", async || {
            let has_logged_in =
                |logins: Vec<String>| logins.iter().any(|login| login.contains(&token));
            ensure!(
                has_logged_in(self.root.repo.logins()) && has_logged_in(self.tenant.repo.logins())
            );
            Ok(())
        })
        .await;
        ensure!(
            self.engines().all(|engine| !engine.log().contains(&token)),
            "a token was logged"
        );
        Ok(())
    }
}

/// Removes the files under a folder, or overwrites all but their first bytes. Returns their number.
pub fn corrupt(folder: &Path, remove: bool) -> usize {
    let overwrite = |path: &Path| {
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        let file = fs::File::options().write(true).open(path)?;
        file.write_all_at(
            &vec![0x5a; file.metadata()?.len().saturating_sub(12) as usize],
            12,
        )
    };
    // The engine may be replacing files meanwhile.
    let paths = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let corrupt_one = |path: std::path::PathBuf| match remove {
        _ if path.is_dir() => corrupt(&path, remove),
        true => usize::from(fs::remove_file(path).is_ok()),
        false => usize::from(overwrite(&path).is_ok()),
    };
    paths.map(corrupt_one).sum()
}
