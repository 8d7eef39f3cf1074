//! The cluster, repositories and engines that the steps share, and the demo's output format.

use std::{fmt::Display, io};

use anyhow::Result;
use tandem_service::cli::print_line;
use tandem_tests::{
    platform::{Repos, start_root, start_tenant},
    sandbox::{Engine, Parts, Program, Sandbox},
    tool,
};

const SHOWN_LOG_LINES: usize = 30;

/// Starts a step.
pub fn heading(text: &str) -> io::Result<()> {
    print_line(format_args!("\n== {text}"))
}

/// Prints one line within a step.
pub fn say(text: impl Display) -> io::Result<()> {
    print_line(format_args!("   {text}"))
}

/// A running platform. The engines come first, so that they stop before their cluster does.
pub struct Demo {
    pub root: Engine,
    pub tenant: Engine,
    pub repos: Repos,
    pub cluster: Sandbox,
}

impl Demo {
    /// Starts a cluster and both engines, by the same steps as a real installation.
    pub async fn start() -> Result<Self> {
        heading("Starting")?;
        say("publishing the example repositories on a local Git server")?;
        let repos = Repos::publish().await?;
        let cluster = Sandbox::start(Parts::All).await?;
        say(format_args!(
            "etcd, kube-apiserver and kube-controller-manager are up at {}",
            cluster.admin().server()
        ))?;
        say("the node is simulated: it reports on Pods, and runs no containers")?;

        heading(&format!(
            "engine-root bootstrap --repo {}",
            repos.platform.url()
        ))?;
        let bootstrap = repos.bootstrap(&cluster).output().await;
        anyhow::ensure!(bootstrap.code == 0, "{bootstrap}");
        bootstrap.stderr.lines().try_for_each(say)?;
        let root = start_root(&cluster).await?.quiet();
        let tenant = start_tenant(&cluster).await?.quiet();
        root.wait_leading().await?;
        say(
            "both engines now run here as their Deployments describe them, each under its \
             ServiceAccount's token",
        )?;
        Ok(Self {
            root,
            tenant,
            repos,
            cluster,
        })
    }

    /// A new token for those who may edit a Tenant.
    pub async fn token(&self, tenant: &str) -> Result<String> {
        let command = Program::tenant().access(&self.cluster.admin()).args([
            "proj",
            "role",
            "create-token",
            tenant,
            "edit",
        ]);
        let issued = command.output().await;
        anyhow::ensure!(issued.code == 0, "{issued}");
        Ok(issued.stdout.trim_end().into())
    }

    /// The end of each engine's log.
    pub fn logs(&self) -> String {
        let tail = |(name, engine): (&str, &Engine)| {
            let log = engine.log();
            let lines: Vec<_> = log.lines().collect();
            format!(
                "--- {name}\n{}\n",
                lines[lines.len().saturating_sub(SHOWN_LOG_LINES)..].join("\n")
            )
        };
        [("engine-root", &self.root), ("engine-tenant", &self.tenant)]
            .map(tail)
            .concat()
    }

    /// Tells the user where everything is.
    pub async fn print_instructions(&self) -> Result<()> {
        heading("Your turn: commit in a repository, or change the cluster, and watch")?;
        say(format_args!(
            "export KUBECONFIG={}",
            self.cluster.admin().kubeconfig().display()
        ))?;
        say(format_args!(
            "{} get applications -n argocd --watch\n",
            tool("kubectl").display()
        ))?;
        let Repos {
            platform,
            payments,
            storefront,
            ..
        } = &self.repos;
        for (name, repo) in [
            ("platform", platform),
            ("payments", payments),
            ("storefront", storefront),
        ] {
            say(format_args!(
                "{name:<14} {} (or clone and push: {})",
                repo.path().display(),
                repo.url()
            ))?;
        }
        for (name, engine) in [("engine-root", &self.root), ("engine-tenant", &self.tenant)] {
            say(format_args!("{name:<14} {}", engine.log_file().display()))?;
        }
        for tenant in ["payments", "storefront"] {
            let link = self
                .tenant
                .url(&format!("/login#token={}", self.token(tenant).await?));
            say(format_args!("\n   the console, for {tenant}: {link}"))?;
        }
        Ok(print_line(
            "\nCtrl-C stops everything and removes these files.",
        )?)
    }
}
