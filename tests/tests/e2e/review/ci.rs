//! The example repositories' CI scripts, run by a shell on a change of each repository.

use std::{env, fs, path::Path};

use anyhow::Result;
use tandem_manifest::yaml;
use tandem_tests::{
    git::Repo,
    platform::{Repos, replace},
    sandbox::Program,
    tool,
};

use crate::review::fixture::{items, text};

/// Stands in for the two programs that would reach out: it drops Docker's own arguments, and copies
/// a file for curl.
const STAND_INS: &str = r#"
docker() { while [ "$1" != --entrypoint ]; do shift; done; "$2" "${@:4}"; }
curl() { cp "$4" "$3"; }
"#;

/// GitHub's script, then GitLab's.
fn scripts(repo: &Repo) -> Result<[String; 2]> {
    let read = |path: &str| anyhow::Ok(yaml::parse(path, &fs::read(repo.path().join(path))?)?);
    let github = read(".github/workflows/review.yml")?;
    let gitlab = read(".gitlab-ci.yml")?;
    let jobs = ["view", "review"]
        .into_iter()
        .filter_map(|job| gitlab.get(job));
    let lines: Vec<_> = jobs
        .flat_map(|job| items(&job["script"]))
        .map(text)
        .collect();
    Ok([
        text(&github["jobs"]["review"]["steps"][1]["run"]).into(),
        lines.join("\n"),
    ])
}

async fn run(script: &str, repo: &Repo, view: &Path) -> Result<()> {
    let programs = [
        Program::root().path().into(),
        Program::tenant().path().into(),
        tool("helm"),
        tool("kustomize"),
    ];
    let folders = programs
        .iter()
        .filter_map(|program| program.parent().map(Path::to_owned));
    let path =
        env::join_paths(folders.chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())))?;
    repo.git(&["clean", "-fdq"]);
    let shell = Program::at("bash")
        .args(["-e", "-c", &format!("{STAND_INS}{script}")])
        .current_dir(repo.path());
    let shell = shell
        .env("PATH", path)
        .env("REPO_URL", repo.url())
        .env("PLATFORM_VIEW_URL", view);
    let shell = shell.env("GITHUB_STEP_SUMMARY", ".git/summary");
    shell
        .env("CI_MERGE_REQUEST_DIFF_BASE_SHA", "HEAD^")
        .succeeds()
        .await;
    Ok(())
}

#[tokio::test]
async fn each_script_writes_a_page_that_shows_the_change() -> Result<()> {
    let Repos {
        platform,
        storefront,
        server: _server,
        ..
    } = Repos::publish().await?;
    let view = platform.path().join(".git/view");
    fs::write(
        &view,
        Program::root()
            .arg("render")
            .arg(platform.path())
            .args(["--tenant", "storefront"])
            .succeeds()
            .await,
    )?;
    replace(
        &platform,
        "tenants/payments.yaml",
        "    - {name: payments-api, path: apps/api}\n",
        "",
    )?;
    platform.commit("Retire the API");
    replace(&storefront, "web/base/service.yaml", "port: 80", "port: 81")?;
    storefront.commit("Move the port");

    let page = |repo: &Repo, path: &str| fs::read_to_string(repo.path().join(path));
    for script in scripts(&platform)? {
        run(&script, &platform, &view).await?;
        assert!(
            page(&platform, ".review/root.md")?.contains("delete Application argocd/payments-api")
        );
        assert!(
            page(&platform, ".review/tenants.md")?
                .contains("delete Deployment tenant-payments/api")
        );
    }
    for script in scripts(&storefront)? {
        run(&script, &storefront, &view).await?;
        assert!(page(&storefront, "review.md")?.contains("port: 81"));
    }
    Ok(())
}
