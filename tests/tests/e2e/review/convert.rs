//! `engine-root convert`.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use anyhow::Result;

use crate::review::fixture::{Platform, object};

const ROLE: &str = "\
# Everyone may read.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: reader # Do not rename.
rules: []
";

fn hierarchy() -> Platform {
    let namespace = |metadata| object("v1", "Namespace", metadata, "");
    let only_east = "name: lab, annotations: {configsync.gke.io/cluster-name-selector: east}";
    let cluster_role = ROLE.replace("kind: Role", "kind: ClusterRole");
    Platform::with(&[
        (
            "old/system/repo.yaml",
            &object("configmanagement.gke.io/v1", "Repo", "name: repo", ""),
        ),
        ("old/cluster/reader.yaml", &cluster_role),
        (
            "old/cluster/psp.yaml",
            &object("policy/v1beta1", "PodSecurityPolicy", "name: psp", ""),
        ),
        ("old/namespaces/eng/reader.yaml", ROLE),
        (
            "old/namespaces/eng/shop/namespace.yaml",
            &namespace("name: shop"),
        ),
        (
            "old/namespaces/eng/lab/namespace.yaml",
            &namespace(only_east),
        ),
        (
            "old/namespaces/audit/namespace.yaml",
            &namespace("name: audit"),
        ),
        (
            "old/namespaces/audit/.flags.json",
            r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "flags"}}"#,
        ),
        ("old/setup/once.yaml", &namespace("name: never")),
        ("old/.pre-commit-config.yaml", "repos: []"),
        ("old/check.sh", "true"),
        ("shared/role.yaml", &ROLE.replace("reader", "linked")),
    ])
}

#[tokio::test]
async fn every_cluster_keeps_its_objects_and_every_file_its_comments() -> Result<()> {
    let platform = hierarchy();
    let top = platform.repo.path();
    symlink(
        "../../../shared/role.yaml",
        top.join("old/namespaces/audit/role.yaml"),
    )?;
    fs::set_permissions(top.join("old/check.sh"), fs::Permissions::from_mode(0o755))?;
    let report = platform.run("convert old new").await.exits(0).stdout;
    for line in [
        "Wrote 13 files in new, with the same objects for 2 clusters",
        "setup/once.yaml is not applied, so it is now setup/once.yaml.unused",
        "namespaces/eng/shop/namespace.yaml was written again",
        "PodSecurityPolicy psp is now marked local-config",
    ] {
        assert!(report.contains(line), "{report}");
    }

    let everywhere = "ClusterRole /reader, ConfigMap audit/flags, Namespace /audit, Namespace /shop, \
                      Role audit/linked, Role shop/reader";
    for (cluster, more) in [
        ("west", vec![]),
        ("east", vec!["Namespace /lab", "Role lab/reader"]),
    ] {
        let command = format!("render new --cluster-name {cluster}");
        let objects = platform.run(&command).await.exits(0).objects();
        let mut names: Vec<_> = objects
            .iter()
            .map(|object| format!("{} {}/{}", object.kind(), object.namespace(), object.name()))
            .collect();
        let mut expected: Vec<_> = everywhere.split(", ").chain(more).collect();
        names.sort();
        expected.sort();
        assert_eq!(names, expected);
        let shop = objects
            .iter()
            .find(|object| object.name() == "shop")
            .unwrap();
        assert_eq!(shop.label("eng.tree.hnc.x-k8s.io/depth"), Some("1"));
    }
    let read = |path: &str| fs::read_to_string(top.join(path)).unwrap();
    for path in ["cluster/reader.yaml", ".pre-commit-config.yaml", "check.sh"] {
        assert_eq!(read(&format!("new/{path}")), read(&format!("old/{path}")));
    }
    let selector =
        "  annotations:\n    configmanagement.gke.io/namespace-selector: namespaces-eng\n";
    assert_eq!(
        read("new/namespaces/eng/reader.yaml"),
        ROLE.replace("rules", &format!("{selector}rules"))
    );
    assert_eq!(read("old/namespaces/eng/reader.yaml"), ROLE);
    assert_eq!(
        fs::metadata(top.join("new/check.sh"))?.permissions().mode() & 0o777,
        0o755
    );
    Ok(())
}

#[tokio::test]
async fn nothing_is_overwritten_and_a_refusal_leaves_nothing_behind() -> Result<()> {
    let platform = hierarchy();
    let entries = || fs::read_dir(platform.repo.path()).unwrap().count();
    let before = entries();
    platform
        .repo
        .write("old/namespaces/eng/shop/again.yaml", ROLE);
    for (arguments, code, words) in [
        ("old shared", 2, "shared is not empty"),
        ("old old", 2, "old is not empty"),
        ("old old/check.sh", 2, "cannot write"),
        ("old old/namespaces/new", 2, "part of the hierarchy"),
        ("shared new", 1, "not a hierarchy"),
        (
            "old new",
            1,
            "also declared at old/namespaces/eng/shop/again.yaml",
        ),
    ] {
        let errors = platform
            .run(&format!("convert {arguments}"))
            .await
            .exits(code)
            .stderr;
        assert!(errors.contains(words), "{errors}");
        assert_eq!(entries(), before);
    }
    Ok(())
}
