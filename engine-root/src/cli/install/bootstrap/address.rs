//! `--repo`, which may have a user name before its host.
//!
//! Azure DevOps and Bitbucket put one in the address that they offer for cloning. A token can be
//! written in the same place, and nothing tells the two apart. So the name is treated as a secret:
//! it is never printed, and never stored in the RootSync.

use percent_encoding::percent_decode_str;
use tandem_manifest::redact::Redactor;
use tandem_source::git::redact;
use url::Url;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("--repo holds a credential; pass that with --token-file instead")]
pub struct HoldsCredential;

/// The value of `--repo`, in two parts.
pub struct Address {
    /// Without the user name.
    pub url: String,
    pub user: Option<String>,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, HoldsCredential> {
        let text = text.trim();
        let url = redact(text);
        if url == text {
            return Ok(Self { url, user: None });
        }
        let parsed = Url::parse(text).map_err(|_| HoldsCredential)?;
        let user = percent_decode_str(parsed.username()).decode_utf8_lossy();
        let has_only_a_user = matches!(parsed.scheme(), "http" | "https")
            && parsed.password().is_none()
            && !text.contains(['?', '#'])
            && !user.is_empty();
        let is_known_token = Redactor::default().text(&user) != user;
        // An `@` in the path can make `redact` remove more than the user name.
        let keeps_host = Url::parse(&url).is_ok_and(|it| it.origin() == parsed.origin());
        if !has_only_a_user || is_known_token || !keeps_host {
            return Err(HoldsCredential);
        }
        Ok(Self {
            url,
            user: Some(user.into()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_name_is_split_off_and_any_other_login_is_refused() {
        let azure = "https://dev.example.com/org/p/_git/r";
        for (text, url, user) in [
            (azure, azure, None),
            ("git@example.com:a.git", "git@example.com:a.git", None),
            ("ssh://me@example.com/a", "ssh://me@example.com/a", None),
            (
                "https://org@dev.example.com/org/p/_git/r",
                azure,
                Some("org"),
            ),
            (
                "https://a%40b@host:8443/r",
                "https://host:8443/r",
                Some("a@b"),
            ),
        ] {
            let address = Address::parse(text).unwrap();
            assert_eq!((&*address.url, address.user.as_deref()), (url, user));
        }
        for text in [
            "https://me:secret@example.com/a",
            "https://:secret@example.com/a",
            "https://me:12/34@example.com/a",
            "https://me@example.com/a?token=secret",
            "https://me@example.com:8443/a@b",
            "ssh://me:secret@example.com/a",
            &format!("https://ghp_{}@example.com/a", "aB3".repeat(12)),
        ] {
            assert_eq!(Address::parse(text).err(), Some(HoldsCredential), "{text}");
        }
    }
}
