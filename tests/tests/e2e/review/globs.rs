//! The `files` generator against `git ls-files`, which is what Argo CD runs.

use std::collections::BTreeSet;

use serde_json::json;
use tandem_tests::git::GitServer;

use crate::review::fixture::{argo, tenant_engine};

const FILES: &str = "config.json cfg/config.json cfg/a/config.json cfg/a/b/config.json \
    cfg/.hidden/config.json cfg/1/config.json cfg/é/config.json cfg/[a]/config.json \
    cfg/{a}/config.json cfg/a/Config.json cfgs/other.json";
const PATTERNS: &str = r"cfg/**/config.json **/config.json cfg/** cfg/*/config.json cfg/**.json *.json cfg cfg/ cf . cfg/*/b
    ./cfg//a cfg/?/config.json cfg/??/* cfg/[a] cfg/[a]/* cfg/[!a]/* cfg/[^a]/* cfg/[0-9a-]/* cfg/[[:digit:]]/* cfg/[][]a*
    cfg/\[a]/* cfg/\{a}/* cfg[/]a/* cfg/a/C*";

#[tokio::test]
async fn a_pattern_finds_the_files_that_git_lists() {
    let git = GitServer::start();
    let repo = git.repo("catalogue");
    FILES
        .split_whitespace()
        .fold(&repo, |repo, file| {
            repo.write(file, json!({"file": file}).to_string())
        })
        .commit("Start");
    let url = repo.url();
    let mut sets = String::new();
    let mut expected = BTreeSet::new();
    for pattern in PATTERNS.split_whitespace() {
        let spec = format!(
            "goTemplate: true, generators: [{{git: {{repoURL: '{url}', files: [{{path: \
             '{pattern}'}}]}}}}], template: {{metadata: {{name: '{{{{sha1sum .file}}}}', \
             annotations: {{found: '{pattern} {{{{.file}}}}'}}}}, spec: {{project: shop, source: \
             {{repoURL: '{url}', path: .}}, destination: {{name: in-cluster}}}}}}"
        );
        sets.push_str(&argo("ApplicationSet", "files", &spec));
        let listed = repo.git(&["ls-files", "-z", "--", pattern]);
        expected.extend(
            listed
                .split_terminator('\0')
                .map(|file| format!("{pattern} {file}")),
        );
    }
    repo.write(".git/sets.yaml", sets);
    let apps = tenant_engine(
        &repo,
        &format!("appset generate .git/sets.yaml --checkout {url}=."),
    )
    .await
    .exits(0)
    .objects();
    let found = BTreeSet::from_iter(
        apps.iter()
            .filter_map(|app| app.annotation("found"))
            .map(String::from),
    );
    assert_eq!(
        Vec::from_iter(found.symmetric_difference(&expected)),
        [""; 0]
    );
    assert!(found.contains("cfg/**/config.json cfg/a/b/config.json"));
    assert!(!found.contains("cfg/**/config.json cfg/config.json"));
}
