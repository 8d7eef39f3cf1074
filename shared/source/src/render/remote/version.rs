//! Chooses a chart version as Helm does.

use crate::git::VersionRange;

/// Whether it is a whole version or a digest, rather than a range or a tag such as `latest`.
pub(super) fn is_exact(version: &str) -> bool {
    version.starts_with("sha256:")
        || semver::Version::parse(version.trim_start_matches('v')).is_ok()
}

/// The version that Helm would choose. To Helm, a partial version such as `1.2` is a range.
pub(in crate::render) fn best<'v>(range: &str, versions: &[&'v str]) -> Option<&'v str> {
    let range = if range.is_empty() { "*" } else { range };
    versions
        .iter()
        .copied()
        .find(|version| *version == range)
        .or_else(|| {
            VersionRange::parse(range)
                .or_else(|| VersionRange::parse(&format!("={range}")))?
                .best(versions.iter().copied())
        })
}
