//! A chart repository's `index.yaml`, reduced to one line for each release.
//!
//! Public indexes run to tens of megabytes, so this reads the parser's events and builds no value.

use granit_parser::{Event, Parser};

/// One version of one chart.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Release<'a> {
    pub version: &'a str,
    /// It changes when the version is published again. It may be empty.
    pub digest: &'a str,
    pub url: &'a str,
}

/// An open collection.
enum Open {
    List,
    /// With the key whose value is being read.
    Mapping(Option<String>),
}

/// The fields of the release that is being read.
#[derive(Default)]
struct Fields {
    version: String,
    digest: String,
    /// The first of its `urls`.
    url: String,
}

impl Fields {
    /// Stores a scalar if `open`, the collections inside the release, shows that it is a field.
    fn record(&mut self, open: &[Open], scalar: &str) {
        match open {
            [Open::Mapping(Some(key))] if key == "version" => self.version = scalar.into(),
            [Open::Mapping(Some(key))] if key == "digest" => self.digest = scalar.into(),
            [Open::Mapping(Some(key)), Open::List] if key == "urls" && self.url.is_empty() => {
                self.url = scalar.into()
            }
            _ => {}
        }
    }
}

/// The reduced index, or `None` if the text is not an index.
pub(super) fn shorten(text: &str) -> Option<String> {
    let mut parser = Parser::new_from_str(text);
    let mut open = Vec::new();
    let mut summary = String::new();
    let mut has_entries = false;
    let mut fields = Fields::default();
    while let Some(event) = parser.next_event() {
        let scalar = match event.ok()?.0 {
            Event::Scalar { value, .. } => value,
            Event::Alias { .. } => "".into(),
            Event::MappingStart { .. } => {
                open.push(Open::Mapping(None));
                continue;
            }
            Event::SequenceStart { .. } => {
                open.push(Open::List);
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                open.pop();
                if let Some((chart, [])) = in_chart(&open) {
                    let line = [chart, &fields.version, &fields.digest, &fields.url];
                    if line
                        .iter()
                        .all(|field| field.len() < 4096 && !field.contains(['\t', '\n']))
                    {
                        summary.extend([&line.join("\t"), "\n"]);
                    }
                    fields = Fields::default();
                }
                if let Some(Open::Mapping(key)) = open.last_mut() {
                    *key = None;
                }
                continue;
            }
            _ => continue,
        };
        if let Some((_, inside_release)) = in_chart(&open) {
            fields.record(inside_release, &scalar);
        }
        has_entries |= matches!(open[..], [Open::Mapping(None)]) && scalar == "entries";
        if let Some(Open::Mapping(key)) = open.last_mut() {
            // Scalars in a mapping alternate between keys and values.
            *key = match key {
                None => Some(scalar.into()),
                Some(_) => None,
            };
        }
        if summary.len() > 2 * text.len() {
            return None;
        }
    }
    has_entries.then_some(summary)
}

/// The chart whose list of releases is open, and what is open inside that.
fn in_chart(open: &[Open]) -> Option<(&str, &[Open])> {
    match open {
        [
            Open::Mapping(Some(top)),
            Open::Mapping(Some(chart)),
            Open::List,
            rest @ ..,
        ] if top == "entries" => Some((chart, rest)),
        _ => None,
    }
}

/// One chart's releases in a shortened index.
pub(super) fn releases<'a>(summary: &'a str, chart: &'a str) -> impl Iterator<Item = Release<'a>> {
    summary.lines().filter_map(move |line| {
        let mut fields = line.strip_prefix(chart)?.strip_prefix('\t')?.split('\t');
        Some(Release {
            version: fields.next()?,
            digest: fields.next()?,
            url: fields.next()?,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_releases_own_fields_are_kept() {
        let index = "\
apiVersion: v1
entries:
  web:
  - dependencies: [{name: db, version: 9.9.9}]
    digest: abc
    urls: [one.tgz, mirror.tgz] # note
    version: 1.10
  - {version: 1.0.0, annotations: {version: other}, urls: [two.tgz]}
  web-extra:
  - {version: 3.0.0, urls: [three.tgz]}
";
        let summary = shorten(index).unwrap();
        let expected = [
            Release {
                version: "1.10",
                digest: "abc",
                url: "one.tgz",
            },
            Release {
                version: "1.0.0",
                digest: "",
                url: "two.tgz",
            },
        ];
        assert_eq!(releases(&summary, "web").collect::<Vec<_>>(), expected);
        assert_eq!(shorten("<html>Sign in</html>"), None);
        assert_eq!(shorten("entries: {web: ["), None);
    }

    #[test]
    fn a_fuzzed_index_is_refused_or_stays_small() {
        let index = "entries:\n  web:\n  - &r {version: 1.0.0, digest: ab, urls: [web.tgz], \
                     more: {a: [1]}}\n  - *r\n";
        tandem_fuzz::text(&[index], |text| {
            let Some(summary) = shorten(text) else {
                return false;
            };
            assert!(
                summary.len() <= 3 * text.len()
                    && releases(&summary, "web").count() <= summary.lines().count()
            );
            true
        });
    }
}
