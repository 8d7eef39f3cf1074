//! Version ranges in the notation of Helm and Argo CD.

use semver::{Version, VersionReq};

/// A range such as `1.2.*`, `~1.2`, `>=1.0.0 <2.0.0`, `1.0 - 1.4` or `^1 || ^2`.
#[derive(Clone, Debug)]
pub struct VersionRange(Vec<Vec<Bound>>);

#[derive(Clone, Debug)]
struct Bound {
    requirement: VersionReq,
    negated: bool,
}

impl VersionRange {
    /// Parses a range. A plain version such as `v1.2` is a name, not a range.
    pub fn parse(text: &str) -> Option<Self> {
        if version(text).is_some() {
            return None;
        }
        text.split("||")
            .map(bounds)
            .collect::<Option<_>>()
            .map(Self)
    }

    /// The name with the highest version in the range. Names may start with `v`. Those that are not
    /// versions are ignored, and so are pre-releases unless the range names one.
    pub fn best<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        let versions = names
            .into_iter()
            .filter_map(|name| Some((version(name)?, name)));
        versions
            .filter(|(version, _)| self.0.iter().any(|bounds| satisfies(bounds, version)))
            .max()
            .map(|(_, name)| name)
    }
}

fn bounds(text: &str) -> Option<Vec<Bound>> {
    if let Some((low, high)) = text.split_once(" - ") {
        return Some(vec![bound(">=", low.trim())?, bound("<=", high.trim())?]);
    }
    let is_operator = |c: char| "<>=!~^".contains(c);
    let mut words = text.split([' ', ',']).filter(|word| !word.is_empty());
    let mut bounds = Vec::new();
    while let Some(word) = words.next() {
        let (operator, version) =
            word.split_at(word.find(|c| !is_operator(c)).unwrap_or(word.len()));
        // A space may separate the operator from its version.
        let version = if version.is_empty() {
            words.next()?
        } else {
            version
        };
        bounds.push(bound(operator, version)?);
    }
    (!bounds.is_empty()).then_some(bounds)
}

fn bound(operator: &str, version: &str) -> Option<Bound> {
    let version = version.strip_prefix('v').unwrap_or(version);
    let is_wildcard = version
        .split('.')
        .all(|part| ["*", "x", "X"].contains(&part));
    let requirement = match operator {
        "" | "=" if is_wildcard => "*".into(),
        "" | "!=" => format!("={version}"),
        "~>" => format!("~{version}"),
        "=>" => format!(">={version}"),
        "=<" => format!("<={version}"),
        _ => format!("{operator}{version}"),
    };
    Some(Bound {
        requirement: requirement.parse().ok()?,
        negated: operator == "!=",
    })
}

fn satisfies(bounds: &[Bound], version: &Version) -> bool {
    let pre_release = bounds
        .iter()
        .flat_map(|bound| &bound.requirement.comparators)
        .find(|part| !part.pre.is_empty());
    if !version.pre.is_empty() && pre_release.is_none() {
        return false;
    }
    bounds.iter().all(|bound| {
        // `semver` only accepts a pre-release if a comparator names that same version. Helm accepts
        // any pre-release.
        let mut requirement = bound.requirement.clone();
        requirement.comparators.push(semver::Comparator {
            op: semver::Op::Exact,
            major: version.major,
            minor: Some(version.minor),
            patch: Some(version.patch),
            pre: version.pre.clone(),
        });
        requirement.matches(version) != bound.negated
    })
}

/// Reads `1.2.3`, `v1.2` or `1-rc.1`.
fn version(name: &str) -> Option<Version> {
    let name = name.strip_prefix('v').unwrap_or(name);
    let (core, rest) = name.split_at(name.find(['-', '+']).unwrap_or(name.len()));
    let padding = ".0".repeat(2_usize.checked_sub(core.matches('.').count())?);
    format!("{core}{padding}{rest}").parse().ok()
}
