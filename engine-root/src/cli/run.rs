//! `engine-root run`.

use tandem_configsync::{
    controller::{Controller, ENGINE, Options},
    rootsync,
};
use tandem_service::{
    cli::{Connection, Outcome},
    run::{self, Service},
};
use tandem_sync::Cluster;

const TENANT_NAMESPACE: &str = "argocd";

#[derive(clap::Args)]
pub struct Run {
    /// Where the RootSyncs, their inventories and the Lease are
    #[arg(long, short, value_name = "NAME", default_value = rootsync::NAMESPACE)]
    namespace: String,
    /// This cluster's name, for cluster selectors
    #[arg(long, value_name = "NAME", env = "TANDEM_CLUSTER_NAME")]
    cluster_name: Option<String>,
    /// Where the tenant engine that serves RepoSyncs runs [default: argocd, if --namespace is the
    /// default]
    #[arg(long, value_name = "NAME")]
    tenant_namespace: Option<String>,
    #[command(flatten)]
    service: run::Args,
}

impl Run {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let cluster = Cluster::new(connection.config().await?)?;
        let mut service = Service::start(ENGINE, &self.service)?;
        let options = Options {
            namespace: self.namespace.clone(),
            cluster_name: self.cluster_name.filter(|name| !name.is_empty()),
            cache_dir: service.cache_dir().into(),
            only: None,
            auth: None,
        };
        let controller = Controller::new(cluster.fenced(service.leading().check()), options);
        controller.register(service.registry());
        // The RepoSyncs' accounts are in this engine's namespace, and their RoleBindings name the
        // default one.
        let default = (self.namespace == rootsync::NAMESPACE).then(|| TENANT_NAMESPACE.into());
        let tenant_namespace = self.tenant_namespace.or(default);
        let work = || {
            let controller = controller.clone();
            let run = controller
                .clone()
                .run_with_tenant_engine(tenant_namespace.clone());
            async move {
                tokio::select! {
                    never = run => match never {},
                    never = controller.audit.deliver() => match never {},
                }
            }
        };
        service
            .lead::<_, run::Error>(cluster.client(), &self.namespace, work)
            .await?;
        controller.audit.flush().await;
        Ok(Outcome::Success)
    }
}
