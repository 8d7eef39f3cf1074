//! Builds the console's URLs, with every part escaped.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tandem_manifest::ObjectId;
use tenant_model::application::AppKey;
use url::form_urlencoded;

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// A path with those parameters that have a value.
pub fn link(path: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(given)
        .finish();
    if query.is_empty() {
        path.into()
    } else {
        format!("{path}?{query}")
    }
}

/// A path with the query that selects one object.
pub fn object_link(path: &str, id: &ObjectId) -> String {
    link(
        path,
        &[
            ("group", &id.group),
            ("kind", &id.kind),
            ("namespace", &id.namespace),
            ("resourceName", &id.name),
        ],
    )
}

/// A path from its segments.
pub fn path(segments: &[&str]) -> String {
    segments
        .iter()
        .map(|segment| format!("/{}", utf8_percent_encode(segment, SEGMENT)))
        .collect()
}

/// The path of an Application's page.
pub fn app_path(key: &AppKey) -> String {
    path(&["applications", &key.namespace, &key.name])
}
