//! A real node: containerd, runc, the kubelet and the scheduler.
//!
//! There is no kube-proxy. The node itself holds the address of the Service `kubernetes`, and
//! relays it to the API server.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Child,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tandem_tests::{
    sandbox::{Access, Program, SERVICE_ADDRESS, Sandbox, eventually},
    tool,
};
use tokio::net::{TcpListener, TcpStream};

const NAME: &str = "real-node";
const SOCKET: &str = "/run/containerd/containerd.sock";
pub const PAUSE_IMAGE: &str = "localhost/pause:1";
/// What Debian's `containerd`, `runc`, `containernetworking-plugins` and `busybox-static` install.
const NEEDED: [&str; 4] = [
    "/usr/bin/containerd",
    "/usr/sbin/runc",
    "/usr/lib/cni/ptp",
    "/bin/busybox",
];

const CONTAINERD: &str = r#"
version = 2
root = "FOLDER/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "PAUSE_IMAGE"
restrict_oom_score_adj = true
disable_apparmor = true
disable_cgroup = true
disable_hugetlb_controller = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "FOLDER/cni" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { BinaryName = "FOLDER/runc" }
"#;

/// Fetches what can be fetched, since there is no network inside.
pub fn check_needs() -> Result<()> {
    let is_ready =
        rustix::process::geteuid().is_root() && NEEDED.iter().all(|path| Path::new(path).exists());
    ensure!(
        is_ready,
        "this test needs root, and the packages that .ci/real-node installs"
    );
    for name in ["etcd", "kube-apiserver", "kubelet", "kubectl"] {
        tool(name);
    }
    Ok(())
}

/// Passes connections from a port that Pods can reach to one on loopback.
pub async fn relay(port: u16, to: u16) -> Result<()> {
    let listener = TcpListener::bind((SERVICE_ADDRESS, port)).await?;
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(
                    &mut near,
                    &mut TcpStream::connect(("127.0.0.1", to)).await?,
                )
                .await
            });
        }
    });
    Ok(())
}

pub fn port(url: &str) -> Result<u16> {
    url::Url::parse(url)?.port().context("the URL has no port")
}

/// Its processes end with the PID namespace. Unless the test has passed, it shows the Pods and the
/// logs when dropped.
pub struct Node {
    folder: PathBuf,
    admin: Access,
    processes: Vec<Child>,
    pub has_passed: bool,
}

impl Node {
    pub async fn start(cluster: &Sandbox, images: &[PathBuf]) -> Result<Self> {
        let folder = env::temp_dir().join("node");
        let mut node = Self {
            folder,
            admin: cluster.admin(),
            processes: Vec::new(),
            has_passed: false,
        };
        node.configure()?;
        relay(443, port(node.admin.server())?).await?;
        node.launch(
            "containerd",
            Program::at("containerd").arg("--config=containerd.toml"),
        )?;
        eventually("containerd listens", async || Ok(fs::metadata(SOCKET)?)).await;
        for image in images {
            Program::at("ctr")
                .args(["--namespace=k8s.io", "images", "import"])
                .arg(image)
                .succeeds()
                .await;
        }
        let kubeconfig = format!("--kubeconfig={}", node.admin.kubeconfig().display());
        let kubelet = Program::tool("kubelet").args([
            "--config=kubelet.json",
            "--cert-dir=certificates",
            &kubeconfig,
            &format!("--root-dir={}/kubelet", node.folder.display()),
            &format!("--hostname-override={NAME}"),
            &format!("--node-ip={SERVICE_ADDRESS}"),
        ]);
        node.launch("kubelet", kubelet)?;
        let scheduler = Program::tool("kube-scheduler").args([
            &kubeconfig,
            "--secure-port=0",
            "--leader-elect=false",
        ]);
        node.launch("scheduler", scheduler)?;
        let is_ready = |condition: &serde_json::Value| {
            condition["type"] == "Ready" && condition["status"] == "True"
        };
        cluster
            .wait("Node", "", NAME, |it| {
                it.list("/status/conditions").iter().any(is_ready)
            })
            .await?;
        Ok(node)
    }

    fn configure(&self) -> Result<()> {
        let folder = self.folder.to_string_lossy();
        let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [{
            "type": "ptp",
            "ipam": {
                "type": "host-local",
                "subnet": "10.244.0.0/24",
                "routes": [{"dst": "0.0.0.0/0"}],
            },
        }]});
        let kubelet = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": format!("unix://{SOCKET}"),
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            "featureGates": {"KubeletInUserNamespace": true},
            "cgroupsPerQOS": false,
            "enforceNodeAllocatable": [],
            "failSwapOn": false,
            "makeIPTablesUtilChains": false,
            "evictionHard": {"memory.available": "0%"},
            "imageGCHighThresholdPercent": 100,
            "resolvConf": "",
            "volumePluginDir": format!("{folder}/volume-plugins"),
        });
        fs::create_dir_all(self.folder.join("cni"))?;
        for (name, text) in [
            (
                "containerd.toml",
                CONTAINERD
                    .replace("FOLDER", &folder)
                    .replace("PAUSE_IMAGE", PAUSE_IMAGE),
            ),
            ("cni/pods.conflist", network.to_string()),
            ("kubelet.json", kubelet.to_string()),
            // Only in this mode does runc do without cgroups of its own.
            (
                "runc",
                "#!/bin/sh\nexec /usr/sbin/runc --rootless=true \"$@\"\n".into(),
            ),
        ] {
            fs::write(self.folder.join(name), text)?;
        }
        Ok(fs::set_permissions(
            self.folder.join("runc"),
            fs::Permissions::from_mode(0o755),
        )?)
    }

    fn launch(&mut self, name: &str, program: Program) -> Result<()> {
        let log = File::create(self.folder.join(format!("{name}.log")))?;
        let mut command = program.current_dir(&self.folder).command();
        // The `Program`'s own home folder is removed when it is dropped, and the process outlives
        // it.
        command
            .env("HOME", &self.folder)
            .env("TMPDIR", &self.folder)
            .stdout(log.try_clone()?)
            .stderr(log);
        self.processes.push(
            command
                .spawn()
                .with_context(|| format!("cannot start {name}"))?,
        );
        Ok(())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if !self.has_passed {
            let script = r#"tail -n 15 ./*.log /var/log/pods/*/*/*.log | cut -c -400
                "$0" get pods -A; "$0" get events -A --field-selector type=Warning"#;
            let report = Program::at("sh")
                .args(["-c", script])
                .arg(tool("kubectl"))
                .access(&self.admin);
            report
                .command()
                .current_dir(&self.folder)
                .stdout(std::io::stderr())
                .status()
                .ok();
        }
        for process in &mut self.processes {
            process.kill().and_then(|()| process.wait()).ok();
        }
    }
}
