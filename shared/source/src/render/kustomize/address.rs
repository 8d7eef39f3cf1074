//! Kustomize's notation for a base in another Git repository.

/// A folder at a revision of a repository.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Base {
    pub repository: String,
    pub revision: String,
    pub path: String,
}

/// Reads an entry of `resources` or `components`. It is `None` for a local path, and for the URL of
/// one file.
pub(super) fn base(entry: &str) -> Option<Base> {
    let entry = entry.strip_prefix("git::").unwrap_or(entry);
    let (address, query) = entry.split_once('?').unwrap_or((entry, ""));
    let (host, path) = split_host(address)?;
    let pairs = || url::form_urlencoded::parse(query.as_bytes());
    let revision = ["ref", "version"]
        .iter()
        .find_map(|name| pairs().find(|(key, _)| key == name));
    let (repository, folder) = match explicit_repository_end(path) {
        Some(end) => path.split_at(end),
        None if host.starts_with("http")
            && (is_manifest(path) || revision.is_none() && is_download(path)) =>
        {
            return None;
        }
        // Otherwise the repository is `OWNER/NAME`.
        None => match path.match_indices('/').nth(1) {
            Some((end, _)) => path.split_at(end),
            None => (path, ""),
        },
    };
    Some(Base {
        repository: format!("{host}{repository}"),
        revision: revision.map(|(_, value)| value.into()).unwrap_or_default(),
        path: folder.trim_matches('/').into(),
    })
}

/// Splits an address after the `/` or `:` that ends its host.
fn split_host(address: &str) -> Option<(&str, &str)> {
    if let Some((scheme, rest)) = address.split_once("://") {
        let slash = scheme.len() + "://".len() + rest.find('/')?;
        return Some(address.split_at(slash + 1));
    }
    if let Some(path) = address.strip_prefix("github.com/") {
        return Some(("https://github.com/", path));
    }
    let colon = address.find(':')?;
    if !address[..colon].contains('@') {
        return None;
    }
    Some(address.split_at(colon + 1))
}

/// Where the repository's part of a path ends, if the path says so.
fn explicit_repository_end(path: &str) -> Option<usize> {
    // In Azure DevOps, the repository's name follows `_git/`.
    if let Some(offset) = path.find("_git/") {
        let name = offset + "_git/".len();
        return match path[name..].find('/') {
            Some(length) => Some(name + length),
            None => Some(path.len()),
        };
    }
    if let Some(offset) = path.find("//") {
        return Some(offset);
    }
    let offset = format!("{path}/").find(".git/")?;
    Some(offset + ".git".len())
}

fn is_manifest(path: &str) -> bool {
    [".yaml", ".yml", ".json"]
        .iter()
        .any(|extension| path.ends_with(extension))
}

fn is_download(path: &str) -> bool {
    !path.contains('/')
        || path
            .split('/')
            .any(|part| matches!(part, "raw" | "download"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_its_repository_revision_and_path() {
        let cases = [
            (
                "https://example.com/a/b/c//base/x?ref=v1&timeout=9",
                "https://example.com/a/b/c v1 base/x",
            ),
            (
                "https://example.com/a/b/base?version=feature%2Fx",
                "https://example.com/a/b feature/x base",
            ),
            (
                "git::https://example.com/a.git/base",
                "https://example.com/a.git  base",
            ),
            (
                "github.com/a/b/base?ref=main",
                "https://github.com/a/b main base",
            ),
            (
                "git@example.com:a/b.git//base",
                "git@example.com:a/b.git  base",
            ),
            (
                "ssh://git@example.com:22/a/b",
                "ssh://git@example.com:22/a/b  ",
            ),
            (
                "https://example.com/a/b/_git/c/base",
                "https://example.com/a/b/_git/c  base",
            ),
        ];
        for (entry, expected) in cases {
            let Base {
                repository,
                revision,
                path,
            } = base(entry).expect(entry);
            assert_eq!(format!("{repository} {revision} {path}"), expected);
        }
        for entry in [
            "../base",
            "a:b.yaml",
            "https://example.com/a/b/install.yaml",
            "https://example.com/a/raw/b",
        ] {
            assert_eq!(base(entry), None, "{entry}");
        }
    }

    #[test]
    fn fuzzed_bases_are_read_or_refused() {
        let samples = [
            "https://example.com/a/b//c/d?ref=v1&timeout=9",
            "git@example.com:a/b.git/c",
            "github.com/a/b/c?version=x",
        ];
        tandem_fuzz::text(&samples, |text| base(text).is_some());
    }
}
