//! An image's name, with the defaults that Docker and Config Sync apply.

use tandem_manifest::{Problem, code};

use crate::render::remote::oci::{is_digest, split_suffix};

const DOCKER_HUB: &str = "docker.io";
const MAX_NAME_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;

/// `[HOST/]NAME[:TAG][@DIGEST]`. Each part is safe in a URL.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Reference {
    /// `HOST/NAME`.
    pub repository: String,
    /// The digest, or else the tag.
    pub version: String,
}

impl Reference {
    /// An error never quotes the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.strip_prefix("oci://").unwrap_or(text);
        if text.contains("://") {
            return Err(invalid("it has a scheme"));
        }
        let (tagged, digest) = split_suffix(text, '@');
        if digest.is_some_and(|digest| !is_digest(digest)) {
            return Err(invalid("what follows @ is not sha256: and 64 hex digits"));
        }
        let (host, path) = match tagged.split_once('/') {
            Some(("index.docker.io", path)) => (DOCKER_HUB, path),
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => (DOCKER_HUB, tagged),
        };
        let (name, tag) = split_suffix(path, ':');
        if !host
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c))
        {
            return Err(invalid("its host is malformed"));
        }
        if name.len() > MAX_NAME_BYTES || !name.split('/').all(is_name_part) {
            return Err(invalid(
                "its name may hold only lower-case letters, digits and . _ - /",
            ));
        }
        if tag.is_some_and(|tag| !is_tag(tag)) {
            return Err(invalid("its tag may hold only letters, digits and . _ -"));
        }
        let is_official = host == DOCKER_HUB && !name.contains('/');
        let folder = if is_official { "library/" } else { "" };
        Ok(Self {
            repository: format!("{host}/{folder}{name}"),
            version: digest.or(tag).unwrap_or("latest").into(),
        })
    }

    /// Whether it names a digest, whose content cannot change.
    pub fn is_pinned(&self) -> bool {
        is_digest(&self.version)
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let separator = if self.is_pinned() { '@' } else { ':' };
        write!(f, "{}{separator}{}", self.repository, self.version)
    }
}

fn is_name_part(part: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    part.starts_with(is_plain) && part.chars().all(|c| is_plain(c) || "._-".contains(c))
}

fn is_tag(tag: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    tag.len() <= MAX_TAG_BYTES
        && tag.starts_with(is_word)
        && tag.chars().all(|c| is_word(c) || ".-".contains(c))
}

fn invalid(cause: &str) -> Problem {
    Problem::new(
        code::BAD_REPOSITORY_URL,
        format!("the image is not valid: {cause}; write HOST/NAME:TAG or HOST/NAME@DIGEST"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_gets_dockers_defaults_or_is_refused() {
        let digest = format!("sha256:{}", "ab".repeat(32));
        for (written, expected) in [
            ("example.com/a/b", Some("example.com/a/b:latest")),
            ("example.com:5000/a:_V1.0", Some("example.com:5000/a:_V1.0")),
            ("example.com/a@DIGEST", Some("example.com/a@DIGEST")),
            ("example.com/a:v1@DIGEST", Some("example.com/a@DIGEST")),
            ("oci://localhost/a", Some("localhost/a:latest")),
            ("[::1]:5000/a:v1", Some("[::1]:5000/a:v1")),
            ("a:v1", Some("docker.io/library/a:v1")),
            ("team/a", Some("docker.io/team/a:latest")),
            ("index.docker.io/a", Some("docker.io/library/a:latest")),
            ("", None),
            ("https://example.com/a", None),
            ("me:marker@example.com/a", None),
            ("example.com/", None),
            ("example.com/A", None),
            ("example.com/a/../b", None),
            ("example.com/a:", None),
            ("example.com/a:v1/../../b", None),
            ("example.com/a:v1?x", None),
            ("example.com#/a", None),
            ("example.com/a@sha256:ab", None),
        ] {
            let parsed = Reference::parse(&written.replace("DIGEST", &digest));
            assert!(!format!("{parsed:?}").contains("marker"));
            assert_eq!(
                parsed.ok().map(|reference| reference.to_string()),
                expected.map(|text| text.replace("DIGEST", &digest)),
                "{written}"
            );
        }
    }
}
