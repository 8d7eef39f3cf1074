//! Data outlives a move, a rename that goes wrong, and a late change to the set.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tandem_manifest::{Object, Owner};
use tandem_tests::{
    sandbox::{eventually_eq, throughout},
    tenant::{claim, config_map},
};

use crate::fleet::fixture::{A_WHILE, Fleet, KIND, SET, step};

const CLAIM: &str = "PersistentVolumeClaim";

/// Delivers `a`, with a ConfigMap, and `b` and `c`, with a claim each.
async fn start(patch: Value) -> Result<Fleet> {
    let t = Fleet::start().await?;
    t.stage("apps/b", &[claim("b")]);
    t.stage("apps/c", &[claim("c")]);
    t.folders(&["a"]);
    t.set(patch).await?;
    t.wait_delivered("a b c").await?;
    Ok(t)
}

async fn wait_for_rename(t: &Fleet, app: &str, new: &str) -> Result<Object> {
    let text = format!("the new {new} to work");
    t.wait(app, |app| {
        app.text("/status/deletionState/message").contains(&text)
    })
    .await
}

async fn keeps(t: &Fleet, claim: &Object) {
    throughout(A_WHILE, "the claim stays", async || {
        let now = t.get(CLAIM, claim.name()).await?;
        ensure!(now.uid() == claim.uid() && !now.is_terminating());
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_folder_renamed_with_a_typo_keeps_its_data_until_it_is_reverted_or_fixed() -> Result<()> {
    let t = start(json!({})).await?;
    let data = t.get(CLAIM, "c").await?;
    let rename = || {
        t.repo.git(&["mv", "apps/c", "apps/c2"]);
        t.repo
            .write("apps/c2/typo.yaml", "data: [")
            .commit("Rename");
    };
    rename();
    wait_for_rename(&t, "c", "Application c2").await?;
    t.repo.git(&["revert", "--no-edit", "HEAD"]);
    t.wait("c", |app| !app.is_terminating()).await?;
    t.wait_apps("a b c").await?;
    t.wait_delivered("c").await?;

    rename();
    wait_for_rename(&t, "c", "Application c2").await?;
    t.repo.remove("apps/c2/typo.yaml").commit("Fix it");
    t.wait_delivered("c2").await?;
    t.wait_apps("a b c2").await?;
    keeps(&t, &data).await;
    assert_eq!(
        Owner::of(&t.get(CLAIM, "c").await?),
        Some(Owner::App("c2".into()))
    );
    Ok(())
}

#[tokio::test]
async fn a_neighbour_whose_folder_was_also_removed_blocks_nothing() -> Result<()> {
    let steps = json!({"steps": [step("a"), step("b"), step("c")]});
    let strategy = json!({"type": "RollingSync", "deletionOrder": "Reverse", "rollingSync": steps});
    let template = json!({"metadata": {"labels": {"env": "{{.path.basename}}"}}});
    let t = start(json!({"strategy": strategy, "template": template})).await?;
    t.patch_set(
        json!({"metadata": {"annotations": {"tandem.gitops/approved-deletion": "always"}}}),
    )
    .await?;
    t.repo
        .remove("apps/b")
        .remove("apps/c")
        .commit("Retire two");
    t.wait_apps("a").await?;
    assert_eq!(
        t.retained().await?,
        ["b PersistentVolumeClaim/b", "c PersistentVolumeClaim/c"]
    );
    Ok(())
}

#[tokio::test]
async fn preserving_protects_applications_that_are_surplus_already_or_never_updated() -> Result<()>
{
    let t = start(json!({"syncPolicy": {"applicationsSync": "create-delete"}})).await?;
    let audit = t.cluster.audit();
    t.repo
        .remove("apps/b")
        .remove("apps/c")
        .commit("Retire two");
    t.wait_report("DeletionHeld", "(2: b, c)").await?;
    let set = t
        .patch_set(json!({"spec": {"syncPolicy": {"preserveResourcesOnDeletion": true}}}))
        .await?;
    t.cli(&format!(
        "appset approve fleet {}",
        set.text("/status/deletion/id")
    ))
    .succeeds()
    .await;
    t.wait_apps("a").await?;

    t.cluster.delete(KIND, &t.home, SET).await?;
    t.wait_apps("").await?;
    assert_eq!(
        (
            t.writes(&audit),
            t.cluster.list(CLAIM, &t.namespace).await?.len()
        ),
        (vec![], 2)
    );
    t.get("ConfigMap", "a").await.map(drop)
}

/// A set like the fixture's, with another name and for other folders.
fn sibling(t: &Fleet, folders: &str) -> Object {
    let mut set = t.declared(json!({"generators": [t.git("directories", folders)]}));
    set.metadata_mut().insert("name".into(), "sibling".into());
    set
}

async fn wait_owned_by_the_sibling(t: &Fleet, apps: &str) -> Result<()> {
    for app in apps.split(' ') {
        t.wait_for(app, "/metadata/ownerReferences/0/name", "sibling")
            .await?;
    }
    t.wait_delivered(apps).await
}

#[tokio::test]
async fn an_application_that_moves_to_another_set_keeps_its_data() -> Result<()> {
    let t = start(json!({})).await?;
    let data = t.get(CLAIM, "c").await?;
    t.stage("stores/d", &[config_map("d", "1")])
        .commit("Start another set");
    t.cluster.apply_object(&sibling(&t, "stores/*")).await?;
    t.wait_delivered("d").await?;
    t.repo.git(&["mv", "apps/c", "stores/c"]);
    t.repo.commit("Move it");
    wait_owned_by_the_sibling(&t, "c").await?;
    keeps(&t, &data).await;
    Ok(())
}

#[tokio::test]
async fn a_set_renamed_with_a_typo_keeps_its_data_until_it_is_fixed() -> Result<()> {
    let t = start(json!({})).await?;
    let data = t.get(CLAIM, "c").await?;
    let mut broken = sibling(&t, "apps/*");
    broken.0["spec"]["generators"][0]["git"]["revision"] = "mian".into();
    t.cluster.apply_object(&broken).await?;
    t.cluster.delete(KIND, &t.home, SET).await?;
    wait_for_rename(&t, "c", "ApplicationSet sibling").await?;

    t.cluster.apply_object(&sibling(&t, "apps/*")).await?;
    wait_owned_by_the_sibling(&t, "a b c").await?;
    keeps(&t, &data).await;
    t.cluster.wait_gone(KIND, &t.home, SET).await
}

#[tokio::test]
async fn an_application_that_is_deleted_by_hand_leaves_its_data_to_a_set() -> Result<()> {
    let t = start(json!({})).await?;
    let app = t.cascading("d", json!({"source": {"path": "stores/d"}}));
    t.push("stores/d", &[claim("d")]);
    t.cluster.apply_object(&app).await?;
    t.wait_delivered("d").await?;
    let moving = t.get(CLAIM, "d").await?;
    // With this policy it adopts nothing, as it would not from a parent Application.
    let mut set = sibling(&t, "stores/*");
    set.0["spec"]["syncPolicy"] = json!({"applicationsSync": "create-delete"});
    t.cluster.apply_object(&set).await?;
    t.cluster.delete("Application", &t.home, "d").await?;
    wait_owned_by_the_sibling(&t, "d").await?;
    keeps(&t, &moving).await;
    Ok(())
}

#[tokio::test]
async fn a_folder_outside_the_glob_keeps_its_data_until_it_is_back_or_deletion_is_allowed()
-> Result<()> {
    let t = start(json!({})).await?;
    let data = t.get(CLAIM, "c").await?;
    t.repo.git(&["mv", "apps/c", "c"]);
    t.repo.commit("Move it one folder too high");
    t.wait_apps("a b").await?;
    assert_eq!(t.retained().await?, ["c PersistentVolumeClaim/c"]);

    t.repo.git(&["revert", "--no-edit", "HEAD"]);
    t.wait_delivered("c").await?;
    eventually_eq("it is adopted", [""; 0], async || t.retained().await).await;
    keeps(&t, &data).await;

    t.set(
        json!({"template": {"metadata": {"annotations": {"tandem.gitops/deletion": "allowed"}}}}),
    )
    .await?;
    t.wait("c", |app| {
        app.annotation("tandem.gitops/deletion").is_some()
    })
    .await?;
    t.repo.remove("apps/c").commit("Retire it");
    t.cluster.wait_gone(CLAIM, &t.namespace, "c").await
}
