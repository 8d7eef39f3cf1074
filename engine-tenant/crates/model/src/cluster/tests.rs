use serde_json::{Value, json};
use tandem_manifest::{Object, ObjectId, Owner};

use super::{access::ClusterAccess, *};
use crate::{appproject::AppProject, project::Project};

fn secret(name: &str, data: Value) -> Object {
    Object(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name},
        "stringData": data,
    }))
}

fn with_config(config: &str) -> Object {
    secret(
        "s",
        json!({"name": "edge", "server": "https://edge.example.com", "config": config}),
    )
}

#[test]
fn a_bad_secret_names_the_field_and_quotes_no_value() {
    for (config, expected) in [
        (r#"{"bearerToken": "hunter2""#, "`config` is not JSON"),
        (
            r#"{"bearerTokn": "hunter2"}"#,
            "config.bearerTokn is unknown",
        ),
        (
            r#"{"tlsClientConfig": {"insecure": "hunter2"}}"#,
            "config.tlsClientConfig.insecure is unknown",
        ),
        (
            r#"{"tlsClientConfig": {"caData": "hunter2="}}"#,
            "caData must be a PEM file in base64",
        ),
        (
            r#"{"tlsClientConfig": {"keyData": "hunter2"}}"#,
            "both certData and keyData",
        ),
        (
            "hunter2",
            "config is unknown, incomplete or of the wrong type",
        ),
    ] {
        let message = Registration::read(&with_config(config))
            .fault()
            .unwrap()
            .to_string();
        assert!(
            message.contains(expected)
                && message.contains("(Secret s)")
                && !message.contains("hunter2"),
            "{message}"
        );
    }
    let cluster = Registration::read(&secret(
        "s",
        json!({"server": "https://me:hunter2@edge.example.com"}),
    ));
    assert_eq!(
        (&*cluster.name, &*cluster.server, cluster.fault().is_some()),
        ("s", "", true)
    );
}

#[test]
fn trailing_newlines_and_kubectls_copy_of_the_secret_are_dropped() {
    let mut typed = secret(
        "s",
        json!({
            "name": "edge\r\n",
            "server": "https://edge.example.com/\n",
            "config": "\u{feff}{}\n",
        }),
    );
    typed.set_annotation(
        "kubectl.kubernetes.io/last-applied-configuration",
        "hunter2",
    );
    assert!(Registration::read(&typed) == Registration::read(&with_config("{}")));
}

#[test]
fn an_application_cannot_deliver_a_program_to_run() {
    for config in [
        r#"{"execProviderConfig": {"command": "vault"}}"#,
        r#"{"awsAuthConfig": {"clusterName": "a"}}"#,
    ] {
        let mut secret = with_config(config);
        Owner::App("web".into()).set_ownership_markers(&mut secret, "argocd");
        assert!(
            Registration::read(&secret)
                .fault()
                .unwrap()
                .message
                .contains("only the platform")
        );
        Owner::Root("root-sync".into()).set_ownership_markers(&mut secret, "argocd");
        assert_eq!(Registration::read(&secret).fault(), None);
    }
}

#[test]
fn aws_settings_become_a_call_of_the_aws_program() {
    let access =
        ClusterAccess::read(r#"{"awsAuthConfig": {"clusterName": "edge", "roleARN": "arn:r"}}"#)
            .unwrap();
    let plugin = access.plugin().unwrap();
    let line = format!("{} {}", plugin.command, plugin.args.join(" "));
    assert_eq!(
        line,
        "aws eks get-token --output=json --cluster-name=edge --role-arn=arn:r"
    );
}

#[test]
fn a_destination_means_one_cluster_or_none() {
    let server = "https://a.example.com";
    let mut secrets = vec![
        secret("shared", json!({"name": "a", "server": server})),
        secret(
            "shops",
            json!({"name": "a", "server": server, "project": "shop"}),
        ),
        secret(
            "twin-1",
            json!({"name": "twin", "server": "https://b.example.com"}),
        ),
        secret(
            "twin-2",
            json!({"name": "twin", "server": "https://c.example.com"}),
        ),
    ];
    let found = |secrets: &[Object], server: &str, name: &str, project| {
        let destination = Destination {
            server: server.into(),
            name: name.into(),
            namespace: String::new(),
        };
        find(&registered(secrets), &destination, project).map(|cluster| cluster.secret.clone())
    };
    assert_eq!(
        found(&secrets, "https://a.example.com/", "", "shop"),
        Ok("shops".into())
    );
    assert_eq!(found(&secrets, "", "a", "bank"), Ok("shared".into()));
    assert_eq!(found(&secrets, "", "in-cluster", "bank"), Ok(String::new()));
    assert!(matches!(
        found(&secrets, "", "twin", "bank"),
        Err(Error::Unavailable(_))
    ));
    assert!(matches!(
        found(&secrets, "https://d.example.com", "", "bank"),
        Err(Error::NotRegistered(_))
    ));
    secrets.push(secret(
        "typo",
        json!({"name": "d", "server": "d.example.com"}),
    ));
    assert!(matches!(
        found(&secrets, "https://d.example.com", "", "bank"),
        Err(Error::Unavailable(_))
    ));
}

#[test]
fn a_secret_can_restrict_its_cluster_to_one_project_and_some_namespaces() {
    let project = |name, only_own| {
        let project = json!({
            "metadata": {"name": name},
            "spec": {"permitOnlyProjectScopedClusters": only_own},
        });
        Project::parse(&AppProject::new(Object(project)), "argocd").unwrap()
    };
    let shared = Registration::read(&with_config("{}"));
    let data =
        json!({"server": "https://a.example.com", "project": "shop", "namespaces": "web, api"});
    let scoped = Registration::read(&secret("s", data));
    assert!(
        scoped.permits(&project("shop", true)).is_ok()
            && scoped.permits(&project("bank", false)).is_err()
    );
    assert!(
        shared.permits(&project("shop", false)).is_ok()
            && shared.permits(&project("shop", true)).is_err()
    );
    let allows = |cluster: &Registration, namespace| {
        cluster
            .permits_object(&ObjectId::new("", "A", namespace, "a"))
            .is_ok()
    };
    assert_eq!(
        ["api", "db", ""].map(|namespace| allows(&scoped, namespace)),
        [true, false, false]
    );
    assert!(allows(&shared, "db") && allows(&shared, ""));
}

#[test]
fn a_secret_for_the_engines_own_cluster_restricts_it_and_its_credentials_are_unused() {
    let config = r#"{"bearerToken": "hunter2", "tlsClientConfig": {"insecure": false}}"#;
    let data = json!({
        "name": "kind-dev",
        "server": LOCAL_SERVER,
        "config": config,
        "namespaces": "web",
        "shard": "1",
    });
    let cluster = Registration::read(&secret("s", data));
    assert!(matches!(cluster.access, Ok(None)));
    assert!(
        cluster
            .permits_object(&ObjectId::new("", "A", "db", "a"))
            .is_err()
    );
    assert!(
        cluster.warnings[0].contains("shard")
            && cluster.warnings[1].contains("credentials are not used")
    );
}

#[test]
fn only_an_explicit_false_turns_skip_reconcile_off() {
    for (value, pauses) in [
        ("true", true),
        ("True", true),
        ("1", true),
        ("yes", true),
        ("false", false),
        ("0", false),
    ] {
        let mut secret = with_config("{}");
        secret.set_annotation("argocd.argoproj.io/skip-reconcile", value);
        assert_eq!(
            Registration::read(&secret).pause_reason().is_some(),
            pauses,
            "{value}"
        );
    }
}

#[test]
fn a_plugin_gets_its_cluster_only_with_provide_cluster_info() {
    let cluster_info = |provide: bool| {
        let plugin = json!({
            "command": "login",
            "provideClusterInfo": provide,
            "config": {"audience": "edge"},
        });
        let config =
            json!({"execProviderConfig": plugin, "tlsClientConfig": {"serverName": "edge"}});
        let access = ClusterAccess::read(&config.to_string()).unwrap();
        access
            .plugin()
            .unwrap()
            .request(access.cluster("https://edge"))["spec"]["cluster"]
            .take()
    };
    assert_eq!(
        cluster_info(true),
        json!({"server": "https://edge", "tls-server-name": "edge", "config": {"audience": "edge"}})
    );
    assert_eq!(cluster_info(false), Value::Null);
}

#[test]
fn a_bad_config_names_the_field_and_never_its_value() {
    for (config, field) in [
        (r#"{"bearerTokn": "secret"}"#, "config.bearerTokn"),
        (r#"{"bearerToken:secret": "a"}"#, "config.bearerToken"),
        (r#"{"bearerToken secret": "a"}"#, "config.bearerToken"),
        ("secret", "config"),
        (
            r#"{"tlsClientConfig": {"insecure": "secret"}}"#,
            "config.tlsClientConfig.insecure",
        ),
        (
            r#"{"execProviderConfig": {"args": ["secret"]}}"#,
            "config.execProviderConfig",
        ),
    ] {
        assert_eq!(
            ClusterAccess::read(config).err(),
            Some(access::Error::Field(field.into())),
            "{config}"
        );
    }
    let nulls = r#"{"unknown": null, "tlsClientConfig": {"caData": null}}"#;
    assert_eq!(ClusterAccess::read(nulls).unwrap().method(), Method::None);
}
