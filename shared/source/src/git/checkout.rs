//! What a Git checkout on this machine says about the repository that it was cloned from.

use std::path::Path;

use git2::Repository;

/// The addresses of the remotes of the checkout that contains `path`. They may hold passwords. This
/// call blocks.
pub fn remote_urls(path: &Path) -> Vec<String> {
    let Ok(repository) = Repository::discover(path) else {
        return Vec::new();
    };
    let Ok(names) = repository.remotes() else {
        return Vec::new();
    };
    names
        .iter_bytes()
        .filter_map(|name| repository.find_remote(str::from_utf8(name).ok()?).ok())
        .map(|remote| String::from_utf8_lossy(remote.url_bytes()).into_owned())
        .collect()
}
