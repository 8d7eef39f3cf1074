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
    /// Reads a range. A plain version such as `v1.2` is a name and no range.
    pub fn parse(text: &str) -> Option<Self> {
        if version(text).is_some() {
            return None;
        }
        text.split("||")
            .map(bounds)
            .collect::<Option<_>>()
            .map(Self)
    }

    /// The name with the highest version in the range. Names may start with `v`; those that are no
    /// version are passed over, and so are pre-releases unless the range names one.
    pub fn best<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        let versions = names
            .into_iter()
            .filter_map(|name| Some((version(name)?, name)));
        versions
            .filter(|(version, _)| self.0.iter().any(|bounds| holds(bounds, version)))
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
        bounds.push(bound(
            operator,
            if version.is_empty() {
                words.next()?
            } else {
                version
            },
        )?);
    }
    (!bounds.is_empty()).then_some(bounds)
}

fn bound(operator: &str, version: &str) -> Option<Bound> {
    let version = version.strip_prefix('v').unwrap_or(version);
    let requirement = match operator {
        "" | "="
            if version
                .split('.')
                .all(|part| ["*", "x", "X"].contains(&part)) =>
        {
            "*".into()
        }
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

fn holds(bounds: &[Bound], version: &Version) -> bool {
    let named = bounds
        .iter()
        .flat_map(|bound| &bound.requirement.comparators)
        .find(|part| !part.pre.is_empty());
    if !version.pre.is_empty() && named.is_none() {
        return false;
    }
    bounds.iter().all(
        |Bound {
             requirement,
             negated,
         }| {
            // `semver` admits a pre-release only beside a comparator of that very version; Helm
            // admits any.
            let mut requirement = requirement.clone();
            requirement.comparators.push(semver::Comparator {
                op: semver::Op::Exact,
                major: version.major,
                minor: Some(version.minor),
                patch: Some(version.patch),
                pre: version.pre.clone(),
            });
            requirement.matches(version) != *negated
        },
    )
}

/// Reads `1.2.3`, `v1.2` or `1-rc.1`.
fn version(name: &str) -> Option<Version> {
    let name = name.strip_prefix('v').unwrap_or(name);
    let (core, rest) = name.split_at(name.find(['-', '+']).unwrap_or(name.len()));
    let padding = ".0".repeat(2_usize.checked_sub(core.matches('.').count())?);
    format!("{core}{padding}{rest}").parse().ok()
}
