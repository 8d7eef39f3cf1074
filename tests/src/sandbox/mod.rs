//! A real Kubernetes control plane on loopback, and the means to drive and observe the engines on
//! it.
//!
//! Every test has a runtime of its own, which ends with it. So all that outlives a call
//! (connections, the simulated node, mock servers) lives on one background runtime, and every
//! handle here may be shared between tests.

mod access;
mod audit;
mod background;
mod client;
mod control_plane;
mod discovery;
mod engine;
mod fixture;
mod mock;
mod node;
mod process;
mod program;
mod proxy;
mod wait;

use std::{collections::BTreeSet, ops::Deref, sync::Arc};

pub use access::Access;
pub(crate) use access::generate_key;
use anyhow::Result;
pub use audit::{Audit, Request};
pub use client::{ApiError, Client, unique};
use control_plane::ControlPlane;
pub use engine::Engine;
pub use fixture::SharedFixture;
use http::Method;
pub use mock::{Mock, Received, Reply};
pub use node::Behaviour;
use node::Node;
pub use process::{command, scratch};
pub use program::{Output, Program, cargo};
pub use proxy::{Call, Fault, FaultProxy};
use serde_json::json;
use tokio::sync::{Mutex, OnceCell};
pub use wait::{TIMEOUT, eventually, eventually_eq, throughout, within};

/// The address of the Service `kubernetes` under [`Parts::ControlPlane`].
pub const SERVICE_ADDRESS: &str = "10.96.0.1";

/// How much of a cluster to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parts {
    /// etcd and the API server. Nothing collects garbage, finishes a Namespace's deletion or makes
    /// Pods.
    ApiServer,
    /// Also the controller manager, for a test that brings a real node. Services get addresses that
    /// are not loopback, so it must run in a network namespace of its own.
    ControlPlane,
    /// The controller manager and the simulated node.
    All,
}

/// A cluster, which stops when this is dropped. It dereferences to a [`Client`] that may do
/// anything, and whose requests the audit log leaves out.
pub struct Sandbox {
    client: Client,
    node: Option<Node>,
    plane: Arc<ControlPlane>,
    /// The setups that [`Sandbox::once`] has completed.
    setups: Mutex<BTreeSet<&'static str>>,
}

impl Sandbox {
    /// The one cluster that all tests of this process share. Name what you make in it with
    /// [`unique`].
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Result<Sandbox>> = OnceCell::const_new();
        let started = SHARED.get_or_init(|| Self::start(Parts::All)).await;
        started.as_ref().unwrap_or_else(|error| panic!("{error:#}"))
    }

    /// A whole cluster for one test.
    pub async fn private() -> Self {
        Self::start(Parts::All)
            .await
            .unwrap_or_else(|error| panic!("{error:#}"))
    }

    /// A cheaper cluster for one test: see [`Parts::ApiServer`].
    pub async fn bare() -> Self {
        Self::start(Parts::ApiServer)
            .await
            .unwrap_or_else(|error| panic!("{error:#}"))
    }

    /// Starts a cluster and waits until it is ready.
    pub async fn start(parts: Parts) -> Result<Self> {
        Self::launch(parts, None).await
    }

    /// A whole cluster whose API server sends `authorizer` a SubjectAccessReview for each request
    /// that RBAC does not allow.
    pub async fn with_authorizer(authorizer: &Mock) -> Result<Self> {
        Self::launch(Parts::All, Some(&authorizer.url("/authorize"))).await
    }

    async fn launch(parts: Parts, authorizer: Option<&str>) -> Result<Self> {
        let plane = Arc::new(ControlPlane::start(parts, authorizer).await?);
        let node = match parts {
            Parts::All => Some(Node::start(&plane.tester).await?),
            Parts::ApiServer | Parts::ControlPlane => None,
        };
        Ok(Self {
            client: plane.tester.client(),
            node,
            plane,
            setups: Mutex::default(),
        })
    }

    /// Runs `setup` unless one of this name has succeeded on this cluster. Other callers wait for
    /// it.
    pub async fn once(
        &self,
        name: &'static str,
        setup: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let mut completed = self.setups.lock().await;
        if !completed.contains(name) {
            setup.await?;
            completed.insert(name);
        }
        Ok(())
    }

    /// The user `admin`, who is in `system:masters`. On a shared cluster,
    /// [`Sandbox::cluster_admin`] gives a user whose requests can be told from other tests'.
    pub fn admin(&self) -> Access {
        self.plane.admin.clone()
    }

    /// A ServiceAccount's real token. The account is created if it is missing, and is granted
    /// nothing.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<Access> {
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        match self
            .request(
                Method::POST,
                &accounts,
                Some(&json!({"metadata": {"name": name}})),
            )
            .await
        {
            Err(error) if error.code != 409 => return Err(error.into()),
            _ => {}
        }
        let token_request = json!({"spec": {"expirationSeconds": 30 * 24 * 3600}});
        let answer = self
            .request(
                Method::POST,
                &format!("{accounts}/{name}/token"),
                Some(&token_request),
            )
            .await?;
        Ok(self.plane.admin.with_token(
            &format!("system:serviceaccount:{namespace}:{name}"),
            answer.text("/status/token"),
        ))
    }

    /// A new ServiceAccount in the namespace `default`, bound to `cluster-admin` as the root
    /// engine's is.
    pub async fn cluster_admin(&self) -> Result<Access> {
        let name = unique("admin");
        let access = self.service_account("default", &name).await?;
        self.apply(&format!(
            "{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, \
             metadata: {{name: {name}}},
              roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, \
                  name: cluster-admin}},
              subjects: [{{kind: ServiceAccount, namespace: default, name: {name}}}]}}"
        ))
        .await?;
        let client = access.client();
        within(TIMEOUT, "the binding takes effect", async || {
            Ok(client.get("Namespace", "", "default").await?)
        })
        .await?;
        Ok(access)
    }

    /// A person with only the permissions that are bound to this name or these groups. It works by
    /// impersonation, so an engine, which impersonates too, needs a [`Sandbox::service_account`]
    /// instead.
    pub fn user(&self, name: &str, groups: &[&str]) -> Access {
        self.plane.gateway.impersonating(name, groups)
    }

    /// A certificate and its key, as PEM, by which the API server knows a user.
    pub fn client_certificate(&self, user: &str) -> Result<[String; 2]> {
        self.plane.admin.files.client_certificate(user)
    }

    /// The requests that the API server answers from now on.
    pub fn audit(&self) -> Audit {
        Audit::from_now(self.plane.audit_log())
    }

    /// Sets what the Pods in `namespace` whose names start with `prefix` do, now and in future. The
    /// latest call wins, also over a Pod's annotation and image.
    pub fn set_behaviour(&self, namespace: &str, prefix: &str, behaviour: Behaviour) {
        self.node
            .as_ref()
            .expect("a bare cluster has no node")
            .set_behaviour(namespace, prefix, behaviour);
    }

    /// Kills all of its processes, for a cluster that is never dropped.
    pub fn stop(&self) {
        self.plane.stop();
    }

    /// Kills the API server. Its port stays reserved, and refuses connections.
    pub fn stop_api_server(&self) {
        self.plane.stop_api_server();
    }

    /// Kills the API server if it runs, starts it on the same port and data, and waits until it is
    /// ready.
    pub async fn restart_api_server(&self) -> Result<()> {
        self.plane.start_api_server().await
    }

    /// Saves etcd's data. The control plane restarts, so this is for a [`Sandbox::private`]
    /// cluster.
    pub async fn back_up_etcd(&self) -> Result<()> {
        self.plane.restart_with_copy("etcd", "etcd-backup").await
    }

    /// Puts back what [`Sandbox::back_up_etcd`] saved, with its UIDs and resource versions.
    pub async fn restore_etcd(&self) -> Result<()> {
        self.plane.restart_with_copy("etcd-backup", "etcd").await
    }

    /// Restarts the controller manager. Left alone, its garbage collector takes up to 30 s to
    /// notice a new CRD.
    pub fn restart_controllers(&self) -> Result<()> {
        self.plane.start_controllers()
    }
}

impl Deref for Sandbox {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
