//! From a cluster Secret's `config` to a client's configuration.

use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use tenant_model::cluster::access::ClusterAccess;

use super::plugin;

/// A client's configuration, and how long it lasts if the credentials came from a plugin.
pub async fn client_config(
    access: &ClusterAccess,
    server: &str,
) -> Result<(kube::Config, Option<Duration>), String> {
    let mut access = access.clone();
    let mut lifetime = None;
    if let Some(plugin) = access.plugin() {
        let credential = plugin::run(&plugin, access.cluster(server))
            .await
            .map_err(|error| error.to_string())?;
        lifetime = Some(credential.lifetime());
        access = access.with_credential(
            &credential.token,
            &credential.client_certificate_data,
            &credential.client_key_data,
        );
    }
    let unusable = "its address, proxy or certificates cannot be used; fix them";
    let kubeconfig: Kubeconfig =
        serde_json::from_value(access.kubeconfig(server)).map_err(|_| unusable)?;
    let config =
        kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    let mut config = config.map_err(|_| unusable)?;
    config.connect_timeout = Some(Duration::from_secs(10));
    Ok((config, lifetime))
}
