//! Starts a sandbox cluster, prints the path of its kubeconfig, and keeps it up until this process
//! is ended.

use tandem_tests::sandbox::{Parts, Sandbox};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cluster = Sandbox::start(Parts::All).await?;
    let admin = cluster.admin();
    println!("{}", admin.kubeconfig().display());
    std::future::pending().await
}
