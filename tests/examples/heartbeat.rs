//! The smallest controller that `tandem-service` can run, for testing that crate apart from the
//! engines. While it leads, it keeps posting its process id to a URL.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use clap::Parser;
use tandem_service::{
    cli::{self, Connection, Outcome},
    run::{self, Service},
};

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    service: run::Args,
    /// Where the Lease is
    namespace: String,
    /// Where to post
    url: String,
}

fn main() -> ExitCode {
    let args = Args::parse();
    cli::main(async {
        let service = Service::start("heartbeat", &args.service)?;
        service
            .lead(args.connection.client().await?, &args.namespace, || {
                beat(&args.url)
            })
            .await?;
        anyhow::Ok(Outcome::Success)
    })
}

async fn beat(url: &str) -> Result<()> {
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()?;
    loop {
        client
            .post(url)
            .body(std::process::id().to_string())
            .send()
            .await?
            .error_for_status()?;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
