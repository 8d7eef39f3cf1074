//! The processes of one cluster: etcd, the API server and the controller manager.

use std::{fs, net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use http::Method;
use parking_lot::Mutex;
use rustix::process::Signal;
use sha2::{Digest, Sha256};
use tokio::net::TcpSocket;

use super::{
    Access, Parts, TIMEOUT,
    access::{ClusterFiles, generate_key},
    command,
    process::{Daemon, tail},
    within,
};
use crate::tools::try_tool;

const ETCD: &str = "etcd";
const API_SERVER: &str = "kube-apiserver";
const CONTROLLERS: &str = "kube-controller-manager";

/// etcd's sockets are files in the cluster's folder, which etcd wants named like a host and port.
const ETCD_FLAGS: &[&str] = &[
    "--data-dir=etcd",
    "--listen-client-urls=unix://etcd-client:0",
    "--advertise-client-urls=unix://etcd-client:0",
    "--listen-peer-urls=unix://etcd-peer:0",
    "--initial-advertise-peer-urls=unix://etcd-peer:0",
    "--initial-cluster=default=unix://etcd-peer:0",
    "--unsafe-no-fsync",
    "--logger=zap",
    "--log-level=error",
];

const API_SERVER_FLAGS: &[&str] = &[
    "--etcd-servers=unix://etcd-client:0",
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--permit-port-sharing",
    "--endpoint-reconciler-type=none",
    "--kubelet-preferred-address-types=InternalIP",
    "--tls-cert-file=serving.crt",
    "--tls-private-key-file=serving.key",
    "--token-auth-file=tokens.csv",
    "--client-ca-file=clients.crt",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-account-key-file=accounts.pub",
    "--service-account-signing-key-file=accounts.key",
    "--audit-policy-file=audit.yaml",
    "--audit-log-path=audit.log",
    "--audit-log-maxsize=100000",
    "--allow-privileged",
    "--enable-priority-and-fairness=false",
    "--max-requests-inflight=2000",
    "--max-mutating-requests-inflight=1000",
    "--profiling=false",
];

/// As on GKE, the webhook gets each question that the others have no opinion on.
const WEBHOOK_AUTHORIZER_FLAGS: &[&str] = &[
    "--authorization-mode=Node,RBAC,Webhook",
    "--authorization-webhook-config-file=authorizer.json",
    "--authorization-webhook-version=v1",
    "--authorization-webhook-cache-unauthorized-ttl=0s",
];

const CONTROLLER_FLAGS: &[&str] = &[
    "--secure-port=0",
    "--leader-elect=false",
    "--use-service-account-credentials",
    "--service-account-private-key-file=accounts.key",
    "--root-ca-file=serving.crt",
    "--kube-api-qps=1000",
    "--kube-api-burst=2000",
    "--flex-volume-plugin-dir=volume-plugins",
    "--controllers=garbagecollector,namespace,clusterrole-aggregation,serviceaccount,\
     serviceaccount-token,root-ca-cert-publisher,resourcequota,endpoint,deployment,replicaset,\
     statefulset,daemonset,job,cronjob,ttl-after-finished,persistentvolume-binder,pvc-protection,\
     pv-protection,disruption",
];

const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, users: [tester, 'system:apiserver', 'system:kube-controller-manager']}
- {level: None, userGroups: ['system:serviceaccounts:kube-system']}
- {level: Metadata}
";

/// The fields are dropped in order, so each process stops before the one that it depends on.
pub(super) struct ControlPlane {
    controllers: Mutex<Option<Daemon>>,
    api_server: Mutex<Option<Daemon>>,
    etcd: Mutex<Option<Daemon>>,
    /// Bound but never listening, it reserves the port for the API server, even during a restart.
    port: TcpSocket,
    parts: Parts,
    authorization_flags: &'static [&'static str],
    manager: Access,
    pub admin: Access,
    /// The tests' own identity.
    pub tester: Access,
    /// Impersonates people.
    pub gateway: Access,
}

impl ControlPlane {
    /// `authorizer` is the URL of a webhook authorizer.
    pub(super) async fn start(parts: Parts, authorizer: Option<&str>) -> Result<Self> {
        let files = Arc::new(ClusterFiles::new()?);
        let port = TcpSocket::new_v4()?;
        port.set_reuseport(true)?;
        port.bind(SocketAddr::from(([127, 0, 0, 1], 0)))?;
        let server = format!("https://{}", port.local_addr()?);
        let users = [
            "admin",
            "tester",
            "gateway",
            "system:kube-controller-manager",
        ]
        .map(|user| Ok::<_, rcgen::Error>(Access::new(files.clone(), &server, user, &token()?)));
        let [admin, tester, gateway, manager] = users;
        let admin = admin?;
        let tester = tester?;
        let gateway = gateway?;
        let manager = manager?;
        let tokens = [&admin, &tester, &gateway, &manager].map(|access| {
            format!(
                "{},{user},{user},system:masters\n",
                access.token(),
                user = access.user()
            )
        });
        fs::write(files.path("tokens.csv"), tokens.concat())?;
        fs::write(files.path("serving.crt"), files.certificate.pem())?;
        fs::write(files.path("serving.key"), &files.key)?;
        fs::write(files.path("clients.crt"), files.clients.pem())?;
        let signer = generate_key()?;
        fs::write(files.path("accounts.key"), signer.serialize_pem())?;
        fs::write(files.path("accounts.pub"), signer.public_key_pem())?;
        fs::write(files.path("audit.yaml"), AUDIT_POLICY)?;
        let mut authorization_flags: &[&str] = &["--authorization-mode=RBAC"];
        if let Some(url) = authorizer {
            fs::write(files.path("authorizer.json"), webhook_config(url))?;
            authorization_flags = WEBHOOK_AUTHORIZER_FLAGS;
        }
        // Fetched first, so that etcd does not idle through a download.
        try_tool(API_SERVER)?;
        let etcd = Mutex::new(Some(launch(&files, ETCD, ETCD_FLAGS, &[])?));
        let (controllers, api_server) = Default::default();
        let plane = Self {
            controllers,
            api_server,
            etcd,
            port,
            parts,
            authorization_flags,
            manager,
            admin,
            tester,
            gateway,
        };
        plane.wait_for_etcd().await?;
        plane.start_api_server().await?;
        if parts != Parts::ApiServer {
            plane.start_controllers()?;
            plane.wait_for_controllers().await?;
        }
        Ok(plane)
    }

    pub(super) fn audit_log(&self) -> PathBuf {
        self.admin.files.path("audit.log")
    }

    pub(super) fn stop(&self) {
        self.controllers.lock().take();
        self.stop_api_server();
        self.etcd.lock().take();
    }

    pub(super) fn stop_api_server(&self) {
        self.api_server.lock().take();
    }

    pub(super) async fn start_api_server(&self) -> Result<()> {
        self.stop_api_server();
        // Each of these waits for a controller that is not running.
        let unserved = match self.parts {
            Parts::All | Parts::ControlPlane => "TaintNodesByCondition",
            Parts::ApiServer => "ServiceAccount,StorageObjectInUseProtection",
        };
        // The API server dials webhooks and APIServices at their Services' addresses, which must
        // not leave the machine.
        let services = if self.parts == Parts::ControlPlane {
            "10.96.0.0/16"
        } else {
            "127.96.0.0/16"
        };
        let flags = [
            format!("--service-cluster-ip-range={services}"),
            format!("--secure-port={}", self.port.local_addr()?.port()),
            format!("--disable-admission-plugins={unserved}"),
        ];
        *self.api_server.lock() = Some(launch(
            &self.admin.files,
            API_SERVER,
            &[API_SERVER_FLAGS, self.authorization_flags].concat(),
            &flags,
        )?);
        let client = self.tester.client();
        self.wait_for(API_SERVER, &self.api_server, async || {
            client.send(Method::GET, "/readyz", &[], Vec::new()).await?;
            client
                .request(Method::GET, "/api/v1/namespaces/default", None)
                .await?;
            Ok(())
        })
        .await
    }

    pub(super) fn start_controllers(&self) -> Result<()> {
        let mut controllers = self.controllers.lock();
        controllers.take();
        let flags = [format!(
            "--kubeconfig={}",
            self.manager.kubeconfig().display()
        )];
        *controllers = Some(launch(
            &self.admin.files,
            CONTROLLERS,
            CONTROLLER_FLAGS,
            &flags,
        )?);
        Ok(())
    }

    /// Stops every process, replaces one of the cluster's folders with a copy of another, and
    /// starts them again.
    pub(super) async fn restart_with_copy(&self, from: &str, to: &str) -> Result<()> {
        self.controllers.lock().take();
        self.stop_api_server();
        // It must write out what it holds in memory.
        let mut etcd = self.etcd.lock().take().context("etcd is not running")?;
        etcd.signal(Signal::TERM);
        within(TIMEOUT, "etcd ends", async || {
            etcd.exit_status().context("it runs")
        })
        .await?;
        let files = &self.admin.files;
        fs::remove_dir_all(files.path(to)).ok();
        fs::remove_file(files.path("etcd-client:0")).ok();
        ensure!(
            command("cp")
                .arg("-R")
                .args([files.path(from), files.path(to)])
                .status()?
                .success(),
            "cp failed"
        );
        *self.etcd.lock() = Some(launch(files, ETCD, ETCD_FLAGS, &[])?);
        self.wait_for_etcd().await?;
        self.start_api_server().await?;
        self.start_controllers()
    }

    /// An API server that finds no etcd backs off for a second or more.
    async fn wait_for_etcd(&self) -> Result<()> {
        let socket = self.admin.files.path("etcd-client:0");
        self.wait_for(ETCD, &self.etcd, async || {
            Ok(fs::metadata(&socket).map(drop)?)
        })
        .await
    }

    async fn wait_for_controllers(&self) -> Result<()> {
        let client = self.tester.client();
        self.wait_for(CONTROLLERS, &self.controllers, async || {
            client.get("ServiceAccount", "default", "default").await?;
            ensure!(
                !client
                    .get("ClusterRole", "", "admin")
                    .await?
                    .list("/rules")
                    .is_empty(),
                "no aggregated rules"
            );
            Ok(())
        })
        .await
    }

    async fn wait_for(
        &self,
        name: &str,
        daemon: &Mutex<Option<Daemon>>,
        mut probe: impl AsyncFnMut() -> Result<()>,
    ) -> Result<()> {
        let settled = within(TIMEOUT * 2, "it is ready", async || {
            let ended = daemon.lock().as_mut().and_then(Daemon::exit_status);
            match ended {
                Some(status) => Ok(Err(anyhow!("it ended with {status}"))),
                None => probe().await.map(Ok),
            }
        });
        settled.await.flatten().with_context(|| self.failure(name))
    }

    fn failure(&self, name: &str) -> String {
        format!(
            "{}\n{name} did not start",
            tail(&self.admin.files.path(&format!("{name}.log")), 30)
        )
    }
}

fn webhook_config(url: &str) -> String {
    let config = serde_json::json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "webhook",
        "contexts": [{"name": "webhook", "context": {"cluster": "webhook"}}],
        "clusters": [{"name": "webhook", "cluster": {"server": url}}],
    });
    config.to_string()
}

/// Other users of the machine can reach the port, so a token comes from a key's randomness and not
/// from `fastrand`.
fn token() -> Result<String, rcgen::Error> {
    Ok(hex::encode(Sha256::digest(generate_key()?.serialize_der())))
}

fn launch(files: &ClusterFiles, name: &str, flags: &[&str], more: &[String]) -> Result<Daemon> {
    let mut command = command(try_tool(name)?);
    // Collecting garbage less often trades a little memory for a quicker start.
    command
        .current_dir(files.folder.path())
        .env_clear()
        .env("GOGC", "300")
        .args(flags)
        .args(more);
    Daemon::start(&mut command, &files.path(&format!("{name}.log")))
}
