//! The manual agrees with the code.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use regex::Regex;
use tandem_manifest::code::AREAS;

fn top() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

#[test]
fn the_index_of_errors_is_current() -> Result<()> {
    let mut page = String::from(
        "# Error codes\n\nEvery error and finding carries one of these. A code keeps its meaning, \
         and a number is never reused.\n",
    );
    for area in AREAS {
        page += &format!(
            "\n## {}\n\n| Code | Meaning and remedy |\n|---|---|\n",
            area.title
        );
        page.extend(area.codes.iter().map(|(code, meaning)| {
            format!("| {code} | {} |\n", meaning.trim().replace('|', "\\|"))
        }));
    }
    let path = top().join("docs/reference/errors.md");
    if env::var_os("TANDEM_REWRITE").is_some() {
        fs::write(&path, &page)?;
    }
    assert!(
        fs::read_to_string(path)? == page,
        "docs/reference/errors.md is stale; run this test with TANDEM_REWRITE=1"
    );
    Ok(())
}

#[test]
fn every_link_between_pages_leads_somewhere() -> Result<()> {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)")?;
    let heading = Regex::new(r"(?m)^#+ (.+)$")?;
    let anchor = |title: &str| {
        title
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    let folders =
        ["", "docs", "docs/guides", "docs/reference", "docs/design"].map(|it| top().join(it));
    let files = folders
        .into_iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten();
    let mut broken = Vec::new();
    for page in files
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
    {
        for found in link.captures_iter(&fs::read_to_string(&page)?) {
            let target = if found[1].is_empty() {
                page.clone()
            } else {
                page.with_file_name(&found[1])
            };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let has = |wanted: regex::Match| {
                heading
                    .captures_iter(&text)
                    .any(|it| anchor(&it[1]) == wanted.as_str())
            };
            if !target.exists() || !found.get(2).is_none_or(has) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
    Ok(())
}
