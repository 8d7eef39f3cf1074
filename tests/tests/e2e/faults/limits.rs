//! Input past a stated limit is refused by the real programs, which the kernel would end if they
//! took too much memory or processor time over it.

use std::{
    fs,
    io::{self, Read},
};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use serde_json::json;
use tandem_tests::{
    sandbox::{Engine, Mock, Program, Reply, scratch},
    tenant::{PROJECT, config_map},
};

use crate::faults::replica::unserved_team;

const MIB: usize = 1 << 20;

/// Time is capped as the processor's, so that a busy machine makes no difference.
fn capped(program: &Program, mebibytes: usize, seconds: u32) -> Program {
    let script = format!(
        "ulimit -d {} && ulimit -t {seconds} && exec \"$@\"",
        mebibytes << 10
    );
    Program::at("sh")
        .args(["-c", &script, "sh"])
        .arg(program.path())
}

fn document(name: &str, body: &str) -> String {
    format!(
        "---\napiVersion: example.com/v1\nkind: Widget\nmetadata: {{name: {name}}}\nspec: {body}\n"
    )
}

fn doubling_aliases() -> String {
    let levels: String = (1..60)
        .map(|level| format!(", &a{level} [*a{0}, *a{0}]", level - 1))
        .collect();
    document("bomb", &format!("[&a0 x{levels}]"))
}

/// Documents that each keep within the limit on aliases, and together come to 2 GiB.
fn many_copies() -> String {
    let body = format!("[&a {}, {}]", "x".repeat(16 << 10), "*a, ".repeat(1024));
    (0..128)
        .map(|index| document(&format!("copy-{index}"), &body))
        .collect()
}

/// A chart of under 1 MiB that unpacks to 150.
fn inflating_chart() -> Result<Vec<u8>> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for index in 0..5 {
        let mut header = tar::Header::new_gnu();
        let size = 30 * MIB as u64;
        header.set_size(size);
        tar.append_data(
            &mut header,
            format!("inflating/{index}"),
            io::repeat(0).take(size),
        )?;
    }
    Ok(tar.into_inner()?.finish()?)
}

/// A chart repository, and a Git repository whose only file claims to hold 1 GiB.
fn oversized_downloads() -> Result<Mock> {
    let mock = Mock::start();
    let inflating = inflating_chart()?;
    let git = |kind: &str| {
        Reply::status(200).header(
            "content-type",
            &format!("application/x-git-upload-pack-{kind}"),
        )
    };
    let index = "entries: {inflating: [{version: 1.0.0, urls: [inflating]}], \
        long: [{version: 1.0.0, urls: [long]}]}";
    mock.answer(move |request| match request.path.as_str() {
        "/charts/index.yaml" => Reply::status(200).body(index),
        "/charts/inflating" => Reply::status(200).body(inflating.clone()),
        "/charts/long" => Reply::status(200).body(vec![0; 21 * MIB]),
        "/pack.git/info/refs" => {
            git("advertisement").body(format!("0032{} HEAD\n0000", "1".repeat(40)))
        }
        _ => git("result").body(
            [
                b"0008NAK\nPACK\0\0\0\x02\0\0\0\x01\xb0\x80\x80\x80\x20".as_slice(),
                &[0; 100],
            ]
            .concat(),
        ),
    });
    Ok(mock)
}

#[tokio::test]
async fn a_health_check_is_stopped_at_its_memory_limit() -> Result<()> {
    let folder = scratch("limit");
    let data = json!({
        "resource.customizations.health.ConfigMap": "local s = 'x' while true do s = s .. s end",
    });
    let settings = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "argocd-cm"},
        "data": data,
    });
    let file = folder.path().join("settings.json");
    fs::write(&file, settings.to_string())?;
    let health = capped(&Program::tenant(), 128, 10)
        .args(["health", "-", "--config"])
        .arg(file);
    let output = health
        .stdin(config_map("a", "1").to_string())
        .output()
        .await;
    assert!(
        output.to_string().contains("more than 32 MiB of memory"),
        "{output}"
    );
    Ok(())
}

#[tokio::test]
async fn the_root_engine_refuses_a_source_past_each_limit() -> Result<()> {
    let one = |text: String| vec![("all.yaml".to_owned(), text)];
    let base = |level: usize| {
        (
            format!("{}kustomization.yaml", "b/".repeat(level)),
            "resources: [b]\n".to_owned(),
        )
    };
    let cases = [
        (one(doubling_aliases()), 128, "aliases"),
        (one(document("deep", &"[".repeat(4 * MIB))), 128, "100 deep"),
        (
            one(document("deep", &format!("\n{}", "- ".repeat(2 * MIB)))),
            128,
            "100 deep",
        ),
        (
            one(document(
                "key",
                &format!("\n  a: 1\n  {}: 1", "k".repeat(1025)),
            )),
            128,
            "all.yaml:7",
        ),
        (one("---\n[\n".repeat(MIB)), 128, "all.yaml:2000:"),
        (one(many_copies()), 768, "512 MiB"),
        ((0..60).map(base).collect(), 128, "50"),
    ];
    for (files, mebibytes, expected) in cases {
        let folder = scratch("limit");
        for (path, text) in files {
            let path = folder.path().join(path);
            fs::create_dir_all(path.parent().context("a file is in a folder")?)?;
            fs::write(path, text)?;
        }
        refuses(
            &capped(&Program::root(), mebibytes, 10)
                .arg("render")
                .arg(folder.path()),
            expected,
        )
        .await;
    }
    let folder = scratch("limit");
    fs::File::create(folder.path().join("sparse.yaml"))?.set_len(64 << 30)?;
    refuses(
        &capped(&Program::root(), 128, 10)
            .arg("render")
            .arg(folder.path()),
        "32 MiB",
    )
    .await;
    Ok(())
}

async fn refuses(program: &Program, expected: &str) {
    let output = program.output().await;
    let said = format!("{}{}", output.stdout, output.stderr);
    let tail = &said[said.floor_char_boundary(said.len().saturating_sub(600))..];
    assert!(
        matches!(output.code, 1 | 2) && tail.contains(expected),
        "{expected}: exit {}: {tail}",
        output.code
    );
}

#[tokio::test]
async fn a_tenant_engine_refuses_input_past_each_limit_and_serves_its_neighbour() -> Result<()> {
    let t = unserved_team().await?;
    let run =
        capped(&Program::tenant(), 512, 60)
            .access(&t.access)
            .args(["run", "--namespace", &t.home]);
    let mut engine = Engine::start(run).await?;
    let endless = Mock::start();
    let line = format!(
        "ffff{} refs/heads/{}\n",
        "a".repeat(40),
        "b".repeat(0xffff - 57)
    );
    let listing = Reply::status(200).header(
        "content-type",
        "application/x-git-upload-pack-advertisement",
    );
    let listing = listing.body(line.repeat(40 * MIB / line.len()));
    endless.answer(move |_| listing.clone());
    let oversized = oversized_downloads()?;
    let charts = oversized.url("/charts");
    let pack = oversized.url("/pack.git");
    t.project(
        PROJECT,
        json!({"sourceRepos": [t.repo.url(), endless.url("/refs.git"), charts, pack]}),
    )
    .await?;
    let chart = |name| {
        json!({
            "source": {"repoURL": charts, "path": null, "chart": name, "targetRevision": "1.0.0"},
        })
    };

    t.repo
        .write("large/all.yaml", " ".repeat(33 * MIB))
        .write("bomb/all.yaml", doubling_aliases());
    t.repo
        .write("copies/all.yaml", many_copies())
        .write("deep/all.yaml", document("deep", &"[".repeat(MIB)));
    t.repo.write(
        "values/Chart.yaml",
        "{apiVersion: v2, name: values, version: 1.0.0}",
    );
    let commit = t.push("web", &[config_map("a", "1")]);
    let source = json!({"repoURL": t.repo.url(), "path": "web"});
    for (name, patch, expected) in [
        ("large", json!({}), "32 MiB"),
        ("bomb", json!({}), "aliases"),
        ("copies", json!({}), "128 MiB"),
        ("deep", json!({}), "100 deep"),
        (
            "values",
            json!({"source": {"helm": {"valueFiles": vec!["values.yaml"; 501]}}}),
            "500",
        ),
        (
            "sources",
            json!({"source": null, "sources": vec![source; 33]}),
            "32",
        ),
        (
            "refs",
            json!({"source": {"repoURL": endless.url("/refs.git")}}),
            "32 MiB",
        ),
        ("pack", json!({"source": {"repoURL": pack}}), "128 MiB"),
        ("inflating", chart("inflating"), "128 MiB"),
        ("long", chart("long"), "20 MiB"),
    ] {
        t.app(name, patch).await?;
        let app = t
            .wait(name, |app| !app.list("/status/conditions").is_empty())
            .await?;
        let message = app.text("/status/conditions/0/message");
        assert!(message.contains(expected), "{name}: {message}");
        // A source that fails is read again and again.
        t.cluster.delete("Application", &t.home, name).await?;
    }
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    assert!(engine.is_running());
    Ok(())
}
