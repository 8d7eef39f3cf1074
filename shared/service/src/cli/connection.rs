//! Which cluster a command talks to.

use std::{env, io::ErrorKind, path::PathBuf};

use kube::config::{Config, InClusterError, KubeConfigOptions, Kubeconfig, KubeconfigError};

/// The flags that choose a cluster. They may come before or after the command's name.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the Pod's ServiceAccount]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
}

/// Why no cluster could be chosen.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    /// There is no kubeconfig, and the process is in no Pod.
    #[error(
        "no cluster to talk to: pass --kubeconfig FILE, set KUBECONFIG or create ~/.kube/config"
    )]
    NotConfigured,
    /// The parser's own message is left out, because it quotes the file, credentials included.
    #[error("the kubeconfig is malformed{}; check it with `kubectl config view`", near(*.line))]
    Malformed {
        /// Where the parser gave up.
        line: Option<u64>,
    },
    /// The context is not set or does not exist.
    #[error("the kubeconfig has no {wanted}; pass --context with one of: {known}")]
    Context {
        /// The context that is missing.
        wanted: String,
        /// The contexts that there are.
        known: String,
    },
    /// The kubeconfig, or a file that it names, cannot be used.
    #[error("cannot use the kubeconfig")]
    Kubeconfig(#[source] KubeconfigError),
    /// The process is in a Pod that has no usable token.
    #[error("cannot use the Pod's ServiceAccount; is automountServiceAccountToken off?")]
    InCluster(#[source] InClusterError),
    /// The credentials or certificates are unusable.
    #[error("cannot set up the connection to the cluster")]
    Client(#[source] Box<kube::Error>),
}

fn near(line: Option<u64>) -> String {
    line.map(|line| format!(" near line {line}"))
        .unwrap_or_default()
}

impl From<KubeconfigError> for ConnectionError {
    fn from(error: KubeconfigError) -> Self {
        match error {
            KubeconfigError::Parse(error) => Self::Malformed {
                line: error.location().map(|place| place.line()),
            },
            other => Self::Kubeconfig(other),
        }
    }
}

/// A kubeconfig that has been read. It has no `Debug`, since it holds credentials.
pub struct Contexts(Kubeconfig);

impl Contexts {
    /// In the order of the file.
    pub fn names(&self) -> Vec<&str> {
        self.0.contexts.iter().map(|it| it.name.as_str()).collect()
    }

    /// The settings of one context, or else of the current one.
    pub async fn config(&self, context: Option<&str>) -> Result<Config, ConnectionError> {
        let known = self.names();
        let chosen = context
            .or(self.0.current_context.as_deref())
            .filter(|name| !name.is_empty());
        if known.is_empty() {
            return Err(ConnectionError::NotConfigured);
        }
        if !chosen.is_some_and(|name| known.contains(&name)) {
            let wanted =
                chosen.map_or("current context".into(), |name| format!("context {name:?}"));
            return Err(ConnectionError::Context {
                wanted,
                known: known.join(", "),
            });
        }
        let options = KubeConfigOptions {
            context: context.map(Into::into),
            ..KubeConfigOptions::default()
        };
        Ok(Config::from_custom_kubeconfig(self.0.clone(), &options).await?)
    }
}

impl Connection {
    /// The chosen cluster's settings. A kubeconfig that is named but broken is an error: falling
    /// back to the Pod's account would act on another cluster than the one meant.
    pub async fn config(&self) -> Result<Config, ConnectionError> {
        let Some(kubeconfig) = self.read()? else {
            if self.context.is_some() || env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
                return Err(ConnectionError::NotConfigured);
            }
            return Config::incluster().map_err(ConnectionError::InCluster);
        };
        Contexts(kubeconfig).config(self.context.as_deref()).await
    }

    /// All of the kubeconfig's contexts, of which there is at least one.
    pub fn contexts(&self) -> Result<Contexts, ConnectionError> {
        match self.read()? {
            Some(kubeconfig) if !kubeconfig.contexts.is_empty() => Ok(Contexts(kubeconfig)),
            _ => Err(ConnectionError::NotConfigured),
        }
    }

    /// A client for the chosen cluster. No request is made yet.
    pub async fn client(&self) -> Result<kube::Client, ConnectionError> {
        self.config()
            .await?
            .try_into()
            .map_err(|error| ConnectionError::Client(Box::new(error)))
    }

    fn read(&self) -> Result<Option<Kubeconfig>, KubeconfigError> {
        if let Some(path) = &self.kubeconfig {
            return Kubeconfig::read_from(path).map(Some);
        }
        if let Some(kubeconfig) = Kubeconfig::from_env()? {
            return Ok(Some(kubeconfig));
        }
        match Kubeconfig::read() {
            Err(KubeconfigError::FindPath) => Ok(None),
            Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == ErrorKind::NotFound => {
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_CLUSTERS: &str = "
current-context: dev
contexts: [{name: dev, context: {cluster: dev}}, {name: prod, context: {cluster: prod}}]
clusters:
- {name: dev, cluster: {server: 'https://127.0.0.1:1'}}
- {name: prod, cluster: {server: 'https://127.0.0.1:2'}}
";

    async fn port(text: &str, context: Option<&str>) -> Result<Option<u16>, String> {
        let path = env::temp_dir().join(format!("tandem-kubeconfig-{:x}", fastrand::u64(..)));
        std::fs::write(&path, text).unwrap();
        let config = Connection {
            kubeconfig: Some(path.clone()),
            context: context.map(Into::into),
        }
        .config()
        .await;
        std::fs::remove_file(path).unwrap();
        config
            .map(|config| config.cluster_url.port_u16())
            .map_err(|error| crate::describe(&error))
    }

    #[tokio::test]
    async fn the_flag_overrides_the_current_context_and_a_wrong_one_lists_the_choices() {
        assert_eq!(port(TWO_CLUSTERS, None).await, Ok(Some(1)));
        assert_eq!(port(TWO_CLUSTERS, Some("prod")).await, Ok(Some(2)));
        let refusal = port(TWO_CLUSTERS, Some("test")).await.unwrap_err();
        assert_eq!(
            refusal,
            r#"the kubeconfig has no context "test"; pass --context with one of: dev, prod"#
        );
    }

    #[tokio::test]
    async fn a_malformed_kubeconfig_is_never_quoted() {
        let refusal = port("users:\n- name: a\n  user: {token: hunter2, : ]\n", None)
            .await
            .unwrap_err();
        assert!(
            refusal.contains("line 3") && !refusal.contains("hunter2"),
            "{refusal}"
        );
    }
}
