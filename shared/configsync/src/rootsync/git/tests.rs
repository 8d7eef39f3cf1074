use serde_json::json;

use super::*;

fn upstream(mut fields: Value) -> Result<Upstream, Problem> {
    let secret =
        |name, data| Object(json!({"kind": "Secret", "metadata": {"name": name}, "data": data}));
    let secrets = [
        secret(
            "login",
            json!({"username": "bWU=", "token": "aHVudGVyMg==", "https_proxy": "cDox"}),
        ),
        secret("key", json!({"ssh": "aHVudGVyMg==", "username": "//4="})),
    ];
    for (field, value) in [
        ("repo", "https://git.example.com/platform"),
        ("auth", "none"),
    ] {
        fields
            .as_object_mut()
            .unwrap()
            .entry(field)
            .or_insert(value.into());
    }
    serde_json::from_value::<GitSpec>(fields)
        .unwrap()
        .upstream(&secrets)
}

#[test]
fn a_revision_overrides_the_branch_unless_it_is_head() {
    for (fields, expected) in [
        (json!({}), None),
        (json!({"revision": "HEAD"}), None),
        (json!({"branch": "HEAD"}), Some("HEAD")),
        (json!({"branch": "main", "revision": "HEAD"}), Some("main")),
        (json!({"branch": "main", "revision": "v1"}), Some("v1")),
    ] {
        assert_eq!(upstream(fields).unwrap().revision.as_deref(), expected);
    }
}

#[test]
fn a_token_and_a_proxy_come_from_the_secret() {
    let found =
        upstream(json!({"auth": "token", "secretRef": {"name": "login"}, "period": "1m30s"}))
            .unwrap();
    assert_eq!(
        found.remote.auth,
        Auth::Basic {
            username: "me".into(),
            password: "hunter2".into()
        }
    );
    assert_eq!(
        (found.remote.proxy.as_deref(), found.period),
        (Some("p:1"), Duration::from_secs(90))
    );
    assert!(!format!("{found:?}").contains("hunter2"));
}

#[test]
fn an_invalid_spec_is_refused_with_the_field_or_key_to_fix() {
    let key = json!({"name": "key"});
    let ssh = "git@git.example.com:platform";
    for (fields, words) in [
        (json!({"repo": ""}), "spec.git.repo is missing"),
        (json!({"auth": ""}), "spec.git.auth is missing"),
        (
            json!({"auth": "cookiefile"}),
            "cookiefile, which is not supported",
        ),
        (
            json!({"auth": "githubapp", "secretRef": key}),
            "githubapp, which is not supported",
        ),
        (json!({"auth": "token"}), "secretRef.name is missing"),
        (
            json!({"auth": "token", "secretRef": {"name": "gone"}}),
            "Secret gone, which does not exist",
        ),
        (
            json!({"auth": "token", "secretRef": key}),
            "username of the Secret key is not UTF-8",
        ),
        (json!({"secretRef": key}), "not used by auth none"),
        (
            json!({"auth": "ssh", "secretRef": key, "repo": ssh}),
            "known_hosts of the Secret key is missing",
        ),
        (
            json!({"auth": "ssh", "secretRef": key, "insecureIgnoreHostKey": true}),
            "cannot be used over HTTP",
        ),
        (json!({"repo": ssh}), "needs an SSH key"),
        (json!({"auth": "gcenode"}), "sendGoogleTokenToAnyHost"),
        (
            json!({"auth": "gcpserviceaccount"}),
            "gcpServiceAccountEmail",
        ),
        (
            json!({"caCertSecretRef": key}),
            "cert of the Secret key is missing",
        ),
        (
            json!({"caCertSecretRef": key, "noSSLVerify": true}),
            "remove one of them",
        ),
        (json!({"period": "15"}), "spec.git.period"),
        (json!({"signingKeys": []}), "signingKeys is empty"),
        (
            json!({"signingKeys": ["hunter2"]}),
            "signing key 1 is not a public key",
        ),
        (
            json!({"signingKey": "x"}),
            "spec.git.signingKey is not a known field",
        ),
    ] {
        let message = upstream(fields).unwrap_err().message;
        assert!(
            message.contains(words) && !message.contains("hunter2"),
            "{message}"
        );
    }
}
