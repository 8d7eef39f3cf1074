//! `engine-root render`, as the tenant engine's commands get it.

use crate::review::fixture::{Platform, object, tenant};

fn secret(name: &str, kind: &str, keys: &str) -> String {
    let metadata = format!(
        "name: {name}, namespace: argocd, labels: {{argocd.argoproj.io/secret-type: {kind}}}"
    );
    object(
        "v1",
        "Secret",
        &metadata,
        &format!("stringData: {{{keys}}}"),
    )
}

#[tokio::test]
async fn a_teams_view_holds_its_own_objects_and_claims_and_no_credential() {
    let team = |name: &str| {
        tenant(
            name,
            &format!(
                "repos: ['https://git.example.com/{name}']\n  apps: [{{name: {name}-web, path: \
                 web}}]"
            ),
        )
    };
    let secrets = [
        secret(
            "east",
            "cluster",
            "name: east, server: 'https://east.example.com', config: hunter",
        ),
        secret(
            "vault",
            "cluster",
            "name: vault, server: 'https://vault.example.com', project: bank",
        ),
        secret(
            "own",
            "repository",
            "url: 'https://git.example.com/shop', username: hunter, password: hunter",
        ),
        secret(
            "foreign",
            "repository",
            "url: 'https://git.example.com/bank'",
        ),
        secret(
            "login",
            "repo-creds",
            "url: 'https://me:hunter@git.example.com'",
        ),
        secret("plain", "other", "name: hunter, url: hunter"),
    ];
    let platform = Platform::with(&[
        ("shop.yaml", &team("shop")),
        ("bank.yaml", &team("bank")),
        ("secrets.yaml", &secrets.concat()),
    ]);
    let all = platform.run("render .").await.exits(0).stdout;
    assert!(
        all.contains("https://vault.example.com") && !all.contains("hunter"),
        "{all}"
    );

    let view = platform.run("render . --tenant shop").await.exits(0);
    let ids: Vec<_> = view
        .objects()
        .iter()
        .map(|object| object.id().to_string())
        .collect();
    for id in [
        "Application argocd/shop-web",
        "Role shop/tandem:claims:root-sync:0",
        "Secret argocd/east",
        "Secret argocd/own",
    ] {
        assert!(ids.contains(&id.into()), "{id} in {ids:#?}");
    }
    assert!(
        !view.stdout.contains("bank") && !view.stdout.contains("hunter"),
        "{}",
        view.stdout
    );
    assert!(
        platform
            .run("render . --tenant shpo")
            .await
            .exits(2)
            .stderr
            .contains("there are: bank, shop")
    );
}

#[tokio::test]
async fn a_credential_in_any_kind_is_masked_in_both_formats_unless_it_is_asked_for() {
    let data = "data: {url: 'postgres://app:hunter2@db/shop'}";
    let settings = object("v1", "ConfigMap", "name: database, namespace: argocd", data);
    let platform = Platform::with(&[("settings.yaml", &settings)]);
    for (command, expected) in [
        ("render .", "********@db/shop"),
        ("render . -o json", "********@db/shop"),
        ("render . --show-secrets", "app:hunter2@db/shop"),
    ] {
        let printed = platform.run(command).await.exits(0).stdout;
        assert!(printed.contains(expected), "{command}: {printed}");
        assert_eq!(printed.contains("hunter2"), expected.contains("hunter2"));
    }
}
