//! A chart repository and an OCI registry that serve the chart `db` to the user of
//! [`Policy::below`].
//!
//! [`Policy::below`]: crate::render::fixture::Policy::below

use flate2::{Compression, write::GzEncoder};
use serde_json::json;
use sha2::{Digest, Sha256};
use tandem_tests::sandbox::{Mock, Reply};

use crate::render::fixture::SHOW;

pub const LOGIN: &str = "Basic cmVhZGVyOnNlc2FtZQ==";

/// A `.tgz` file, whatever its names are.
pub fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_entry_type(tar::EntryType::Regular);
        header.set_cksum();
        tar.append(&header, content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

pub fn package(version: &str) -> Vec<u8> {
    let chart = format!("apiVersion: v2\nname: db\nversion: {version}");
    let values = [("db/values.yaml", "size: 1"), ("db/large.yaml", "size: 9")];
    archive(&[
        ("db/Chart.yaml", &chart),
        ("db/templates/show.yaml", SHOW),
        values[0],
        values[1],
    ])
}

fn digest(version: &str) -> String {
    hex::encode(Sha256::digest(package(version)))
}

pub struct ChartRepository(pub Mock);

impl ChartRepository {
    pub fn start(versions: &'static [&str]) -> Self {
        let repository = Self(Mock::start());
        repository.publish(versions);
        repository
    }

    pub fn publish(&self, versions: &'static [&str]) {
        let release = |version| {
            format!(
                "  - version: {version}\n    digest: {}\n    urls: [files/{version}]\n",
                digest(version)
            )
        };
        let index = format!(
            "apiVersion: v1\nentries:\n  db:\n{}",
            versions.iter().copied().map(release).collect::<String>()
        );
        self.0.answer(move |request| {
            match (&*request.path, request.path.strip_prefix("/charts/files/")) {
                _ if request.header("authorization") != LOGIN => Reply::status(401),
                ("/charts/index.yaml", _) => Reply::status(200).body(index.clone()),
                (_, Some(version)) => Reply::status(200).body(package(version)),
                _ => Reply::status(404),
            }
        });
    }

    pub fn url(&self) -> String {
        self.0.url("/charts")
    }
}

/// Issues bearer tokens, lists one tag on each page, and keeps its blobs on another host.
pub struct Registry {
    pub front: Mock,
    pub storage: Mock,
}

impl Registry {
    pub fn start(versions: &'static [&str]) -> Self {
        let front = Mock::start();
        let storage = Mock::start();
        let challenge = format!("Bearer realm=\"{}\",service=\"test\"", front.url("/token"));
        let blobs = storage.url("/");
        storage.answer(|request| {
            let version = versions
                .iter()
                .find(|version| request.path.ends_with(&digest(version)));
            Reply::status(200).body(package(version.unwrap()))
        });
        front.answer(move |request| {
            let scoped = request.query == "service=test&scope=repository%3Ateam%2Fdb%3Apull";
            let route = request
                .path
                .strip_prefix("/v2/team/db/")
                .and_then(|rest| rest.split_once('/'));
            match (request.header("authorization"), route) {
                (LOGIN, None) if scoped => Reply::json(&json!({"token": "granted"})),
                ("Bearer granted", Some(("tags", _))) => {
                    tags(versions, request.query.parse().unwrap_or(0))
                }
                ("Bearer granted", Some(("manifests", tag))) => manifest(versions, tag),
                ("Bearer granted", Some((_, blob))) => {
                    Reply::status(307).header("location", &format!("{blobs}{blob}"))
                }
                _ => Reply::status(401).header("www-authenticate", &challenge),
            }
        });
        Self { front, storage }
    }

    /// The address with no scheme.
    pub fn host(&self) -> String {
        self.front.url("/team").replace("http://", "")
    }
}

fn tags(versions: &[&str], page: usize) -> Reply {
    let reply = Reply::json(&json!({"tags": [versions[page].replace('+', "_")]}));
    match page + 1 {
        next if next < versions.len() => reply.header(
            "link",
            &format!("</v2/team/db/tags/list?{next}>; rel=\"next\""),
        ),
        _ => reply,
    }
}

fn manifest(versions: &[&str], tag: &str) -> Reply {
    let Some(version) = versions
        .iter()
        .find(|version| version.replace('+', "_") == tag)
    else {
        return Reply::status(404);
    };
    let kind = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
    Reply::json(
        &json!({"layers": [{"mediaType": kind, "digest": format!("sha256:{}", digest(version))}]}),
    )
}
