//! Tests of reading `oidc.config`, and of what it makes of claims.

use super::*;

fn read_with(scopes: &str, config: &str) -> (Option<Config>, String) {
    let data = json!({"url": "https://tandem.example.com/", "oidc.config": config});
    let policy = json!({"scopes": scopes});
    let objects = [
        json!({"kind": "ConfigMap", "metadata": {"name": CONFIG_MAP}, "data": data}),
        json!({"kind": "ConfigMap", "metadata": {"name": rbac::CONFIG_MAP}, "data": policy}),
        json!({"kind": "Secret", "metadata": {"name": SECRET}, "stringData": {"sso": "marker\n"}}),
    ];
    let (config, problems) = Config::read(&objects.map(|object| Arc::new(Object(object))));
    (
        config,
        problems
            .into_iter()
            .map(|problem| problem.message + "\n")
            .collect(),
    )
}

fn read(scopes: &str, more: &str) -> (Option<Config>, String) {
    read_with(
        scopes,
        &format!("{{issuer: 'https://id.example.com', clientID: a, {more}}}"),
    )
}

#[test]
fn an_error_in_the_settings_names_the_key_and_no_secret() {
    let config = read("", "clientSecret: $sso").0.unwrap();
    assert_eq!(
        (&*config.client_secret, &*config.console),
        ("marker", "https://tandem.example.com")
    );
    for ((config, message), expected) in [
        (
            read_with("", "{issuer: 'http://id.example.com', clientID: a}"),
            "issuer must be",
        ),
        (
            read("", "clientSecret: $marker"),
            "clientSecret names a key",
        ),
        (read("", "clientSecret: 123"), "clientSecret must be text"),
        (read("", "allowedAudiences: a"), "allowedAudiences"),
        (read("[groups", ""), "`scopes` in argocd-rbac-cm"),
    ] {
        assert!(config.is_none() && message.contains(expected), "{message}");
        assert!(
            !message.contains("marker") && !message.contains("123"),
            "{message}"
        );
    }
}

#[test]
fn a_key_with_no_effect_is_named_and_leaves_sign_on_working() {
    for (more, expected) in [
        (
            "refreshTokenThreshold: 5m",
            "refreshTokenThreshold is not read",
        ),
        (
            "userInfoCacheExpiration: 300",
            "userInfoCacheExpiration is not read",
        ),
        (
            "skipAudienceCheckWhenTokenHasNoAudience: true",
            "always needs an audience",
        ),
        (
            "azure: {userGroupOverageClaimCacheExpiration: 5m}",
            "azure.userGroupOverageClaimCacheExpiration",
        ),
        ("colour: $absent", "colour is not read"),
        (
            "skipAudienceCheckWhenTokenHasNoAudience: false, enablePKCEAuthentication: true, \
                 rootCA: null",
            "",
        ),
    ] {
        let (config, message) = read("", more);
        assert!(config.is_some() && message.contains(expected), "{message}");
        assert_eq!(message.is_empty(), expected.is_empty(), "{message}");
    }
}

#[test]
fn an_email_is_used_if_it_is_verified_or_else_configured_and_not_marked_unverified() {
    let by_address = "usernameClaim: email";
    for (scopes, more, verified, expected) in [
        ("", "", json!(null), "7: devs"),
        (
            "",
            "groupsPrefix: 'sso:'",
            json!(true),
            "ada@example.com: sso:devs",
        ),
        ("", "", json!("true"), "ada@example.com: devs"),
        ("", "groupsClaim: roles", json!(false), "7: ops"),
        (
            "[groups, email]",
            "",
            json!(null),
            "ada@example.com: devs ada@example.com",
        ),
        ("[groups, email]", "", json!(false), "7: devs"),
        ("[groups, email]", "", json!("false"), "7: devs"),
        ("[roles]", "", json!(null), "7: ops"),
        ("", by_address, json!(null), "ada@example.com: devs"),
        ("", by_address, json!("false"), "the token names no user"),
        ("", by_address, json!(0), "the token names no user"),
        (
            "",
            "allowedAudiences: [c]",
            json!(true),
            "the token is meant for another client",
        ),
    ] {
        let config = read(scopes, more).0.unwrap();
        let claims = json!({
            "iss": config.issuer,
            "aud": ["b", "a"],
            "exp": 9,
            "sub": "7",
            "groups": "devs",
            "roles": ["ops"],
            "email": "ada@example.com",
            "email_verified": verified,
        });
        let found = match config.person(&claims, 8) {
            Ok(person) => {
                assert_eq!(person.ids, ["7"]);
                format!("{}: {}", person.name, person.groups.join(" "))
            }
            Err(rejection) => rejection.to_string(),
        };
        assert_eq!(found, expected, "{scopes} {more} {verified}");
    }
}

#[test]
fn groups_are_fetched_only_if_the_settings_say_so() {
    let source = |more, claims| read("", more).0.unwrap().group_source(&claims);
    let overage = "azure: {enableUserGroupOverageClaim: true}";
    let many = json!({"_claim_names": {"groups": "a"}});
    assert_eq!(source("userInfoPath: /me", many.clone()), None);
    assert_eq!(source(overage, json!({})), None);
    assert_eq!(
        source(overage, many),
        Some(GroupSource::Graph(format!("{GRAPH}/me/getMemberGroups")))
    );
    assert_eq!(
        source("enableUserInfoGroups: true, userInfoPath: /me", json!({})),
        Some(GroupSource::UserInfo("https://id.example.com/me".into()))
    );
}

#[test]
fn the_logout_url_contains_no_token() {
    let logout_url = |url: &str| {
        let (config, _) = read("", &format!("logoutURL: '{url}'"));
        config.unwrap().logout_url()
    };
    let template = "https://id.example.com/out?id_token_hint={{token}}&to={{logoutRedirectURL}}";
    assert_eq!(
        logout_url(template).unwrap().as_str(),
        "https://id.example.com/out?to=https%3A%2F%2Ftandem.example.com&client_id=a"
    );
    assert_eq!(logout_url("javascript:alert(1)"), None);
}
