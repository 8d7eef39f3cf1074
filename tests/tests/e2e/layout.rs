//! The source has the layout that `docs/architecture.md` describes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use regex::Regex;
use tandem_tests::platform::checkout;

/// For each top-level module of a crate, the others that it uses.
type Imports = BTreeMap<String, BTreeSet<String>>;

#[test]
fn the_tenant_engines_crates_depend_only_on_those_below_them() -> Result<()> {
    let dependency = Regex::new(r"(?m)^tenant-(\w+)")?;
    let mut found = BTreeMap::new();
    for folder in entries(&checkout().join("engine-tenant/crates"))? {
        let manifest = fs::read_to_string(folder.join("Cargo.toml"))?;
        let names = dependency
            .captures_iter(&manifest)
            .map(|name| name[1].to_owned());
        found.insert(stem(&folder), Vec::from_iter(names).join(" "));
    }
    let expected = [
        ("model", ""),
        ("state", "model"),
        ("appset", "model state"),
        ("controller", "appset model state"),
        ("server", "model state"),
        ("review", "appset model state"),
    ];
    assert_eq!(
        found,
        expected
            .map(|(name, uses)| (name.into(), uses.into()))
            .into()
    );
    Ok(())
}

#[test]
fn no_crate_has_a_cycle_between_its_top_level_modules() -> Result<()> {
    let mut crates = vec![
        checkout().join("engine-root"),
        checkout().join("engine-tenant"),
    ];
    crates.extend(entries(&checkout().join("engine-tenant/crates"))?);
    crates.extend(entries(&checkout().join("shared"))?);
    for folder in crates {
        let imports = imports(&folder.join("src"))?;
        assert_eq!(cycles(imports), Imports::new(), "in {}", folder.display());
    }
    Ok(())
}

#[test]
fn a_cycle_is_found_through_grouped_imports_and_reexports() -> Result<()> {
    let source = tandem_tests::sandbox::scratch("source");
    for (file, text) in [
        ("lib.rs", "pub use a::{One, Two};"),
        ("a.rs", "use crate::{c::{x, y}, b::Three};"),
        ("b.rs", "use super::Two;"),
        ("c.rs", "// Unlike crate::a, this uses nothing."),
    ] {
        fs::write(source.path().join(file), text)?;
    }
    let found = cycles(imports(source.path())?);
    assert_eq!(Vec::from_iter(found.keys()), ["a", "b"]);
    Ok(())
}

/// Removes each module that uses no remaining one. What is left is in a cycle, or uses one.
fn cycles(mut imports: Imports) -> Imports {
    loop {
        let remaining: BTreeSet<_> = imports.keys().cloned().collect();
        imports.retain(|_, used| !used.is_disjoint(&remaining));
        if imports.len() == remaining.len() {
            return imports;
        }
    }
}

fn imports(source: &Path) -> Result<Imports> {
    // An item that the crate's root exports counts as the module that defines it.
    let root = fs::read_to_string(source.join("lib.rs")).unwrap_or_default();
    let mut defined_in = BTreeMap::new();
    for export in Regex::new(r"(\w+)::(\{[^{}]*\}|\w+)")?
        .captures_iter(&root.replace("self::{", "").replace("self::", ""))
    {
        for item in first_segments(&export[2]) {
            defined_in.insert(item, export[1].to_owned());
        }
    }
    let comment = Regex::new(r"(?m)^\s*//.*")?;
    // At the start of a line in a module's own file, `super` is the crate's root too.
    let from_own_file = Regex::new(r"(?m)\bcrate::|^(pub )?use super::")?;
    let from_submodule = Regex::new(r"\bcrate::")?;
    let mut imports = Imports::new();
    for module in entries(source)? {
        let name = stem(&module);
        for file in rust_files(&module)? {
            let is_own_file = file == module || file == module.join("mod.rs");
            let prefix = if is_own_file {
                &from_own_file
            } else {
                &from_submodule
            };
            let text = fs::read_to_string(file)?;
            let text = comment.replace_all(&text, "");
            for found in prefix.find_iter(&text) {
                for item in first_segments(&text[found.end()..]) {
                    let used = defined_in.get(&item).cloned().unwrap_or(item);
                    if used != name {
                        imports.entry(name.clone()).or_default().insert(used);
                    }
                }
            }
        }
    }
    Ok(imports)
}

/// `a` for text that starts with `a::b`, and `a` and `c` for `{a::{x, y}, c}`.
fn first_segments(text: &str) -> Vec<String> {
    let word = |text: &str| -> String {
        let characters = text.trim_start().chars();
        characters
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect()
    };
    if !text.starts_with('{') {
        return vec![word(text)];
    }
    let mut segments = Vec::new();
    let mut depth = 0;
    for (index, character) in text.char_indices() {
        match character {
            '{' => depth += 1,
            '}' if depth == 1 => break,
            '}' => depth -= 1,
            _ => {}
        }
        if depth == 1 && matches!(character, '{' | ',') {
            segments.push(word(&text[index + 1..]));
        }
    }
    segments.retain(|segment| !segment.is_empty());
    segments
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect()
}

fn rust_files(path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    if path.is_dir() {
        for entry in entries(path)? {
            files.extend(rust_files(&entry)?);
        }
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        files.push(path.to_owned());
    }
    Ok(files)
}

fn stem(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}
