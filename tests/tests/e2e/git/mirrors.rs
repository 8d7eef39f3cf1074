//! What is requested from a server, and what happens when it or the disk fails.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::ensure;
use futures::future::join_all;
use tandem_manifest::code;
use tandem_source::{
    Tree,
    git::{Mirrors, Remote, Settings, is_transient},
};
use tandem_tests::{
    git::{GitServer, Repo},
    sandbox::{Mock, Reply, eventually, scratch},
};

use crate::git::client::{Client, expect, text};

const HOUR: Duration = Duration::from_secs(3600);

fn served(name: &str) -> (Repo, Remote) {
    let repo = GitServer::start().repo(name);
    repo.write("a", "one").commit("First");
    let remote = Remote::new(repo.url());
    (repo, remote)
}

/// Bytes that do not compress.
fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn children(folder: impl AsRef<std::path::Path>) -> Vec<PathBuf> {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

async fn wait_for_mirrors(client: &Client, count: usize) {
    eventually("old mirrors are removed", async || {
        ensure!(children(&client.folder).len() == count);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn callers_who_ask_together_share_one_poll_and_one_download() {
    let (repo, remote) = served("app");
    let client = Client::new();
    let ids = join_all((0..50).map(|_| client.id(&remote, "main"))).await;
    assert_eq!(ids, vec![repo.head(); 50]);
    assert_eq!((repo.polls(), repo.fetches()), (1, 1));
}

#[tokio::test]
async fn an_unchanged_repository_costs_a_poll_and_a_known_commit_nothing() {
    let (repo, remote) = served("app");
    let client = Client::new();
    for _ in 0..3 {
        client.id(&remote, "main").await;
    }
    client.id(&remote, &repo.head()).await;
    assert_eq!((repo.polls(), repo.fetches()), (3, 1));
    for _ in 0..3 {
        expect(
            client.get(&remote, &"2".repeat(40)).await,
            code::REVISION_NOT_FOUND,
            "no commit",
        );
    }
    assert_eq!(repo.fetches(), 2, "the history is searched once");
}

#[tokio::test]
async fn neither_history_nor_other_branches_nor_unchanged_files_are_downloaded() {
    let (repo, remote) = served("app");
    let client = Client::new();
    repo.write("old", noise(1, 300_000)).commit("Add");
    repo.branch("other")
        .write("other", noise(2, 300_000))
        .commit("Elsewhere");
    let mut kept = noise(3, 100_000);
    repo.checkout("main")
        .remove("old")
        .write("kept", &kept)
        .write("same", noise(4, 100_000))
        .commit("Replace");
    client.id(&remote, "main").await;
    let first = repo.bytes_sent();
    kept.push(b'!');
    repo.write("kept", &kept).commit("Edit");
    assert_eq!(
        client
            .get(&remote, "main")
            .await
            .unwrap()
            .read("kept")
            .unwrap(),
        kept
    );
    assert!(
        first < 210_000 && repo.bytes_sent() - first < 5000,
        "{first}, then {}",
        repo.bytes_sent()
    );
}

#[tokio::test]
async fn an_answer_is_reused_within_its_age_unless_the_repository_is_marked() {
    let (repo, remote) = served("app");
    let client = Client::new();
    let id = async |revision: &str| {
        client
            .mirrors
            .snapshot(&remote, revision, HOUR)
            .await
            .unwrap()
            .commit()
            .id
            .clone()
    };
    let first = id("").await;
    let second = repo.commit("Second");
    client.mirrors.mark_stale("git@127.0.0.1:other.git");
    assert_eq!((id("").await, repo.polls()), (first, 1));
    client.mirrors.mark_stale("git@127.0.0.1:App.git");
    assert_eq!(
        (id("").await, id("").await, repo.polls()),
        (second.clone(), second, 2)
    );
    let third = repo.commit("Third");
    assert_eq!(
        id(&third).await,
        third,
        "a commit id is looked for beyond an old list of refs"
    );
}

#[tokio::test]
async fn a_branch_that_was_rewritten_after_it_was_listed_is_listed_again() {
    let (repo, remote) = served("app");
    let client = Client::new();
    repo.branch("topic").commit("Doomed");
    client.id(&remote, "main").await;
    repo.git(&["reset", "--hard", "main"]);
    let rewritten = repo.commit("Rewritten");
    assert_eq!(
        client
            .mirrors
            .snapshot(&remote, "topic", HOUR)
            .await
            .unwrap()
            .commit()
            .id,
        rewritten
    );
}

#[tokio::test]
async fn an_outage_is_a_transient_error_and_never_an_old_answer() {
    let (repo, remote) = served("app");
    let client = Client::new();
    client.id(&remote, "").await;
    repo.fail();
    assert!(is_transient(
        &client.refused(&remote, code::FETCH_FAILED, "503").await
    ));
    repo.recover();
    assert_eq!(repo.commit("Second"), client.id(&remote, "").await);
}

#[tokio::test]
async fn a_hanging_server_delays_only_those_who_need_its_answer() {
    let (repo, remote) = served("app");
    let (other, other_remote) = served("other");
    let client = Client::new();
    let first = client.id(&remote, "").await;
    repo.hang();
    let second = repo.commit("Second");
    let meanwhile = async {
        eventually("the request hangs", async || {
            ensure!(repo.polls() == 2);
            Ok(())
        })
        .await;
        assert_eq!(client.id(&other_remote, "").await, other.head());
        assert_eq!(
            client
                .mirrors
                .snapshot(&remote, "", HOUR)
                .await
                .unwrap()
                .commit()
                .id,
            first
        );
        repo.recover();
    };
    assert_eq!(tokio::join!(client.id(&remote, ""), meanwhile).0, second);
}

#[tokio::test]
async fn those_who_wait_for_a_silent_server_share_one_time_out() {
    let (repo, remote) = served("app");
    repo.hang();
    let client = Client::with(|settings| settings.idle_timeout = Duration::from_millis(300));
    join_all((0..20).map(|_| client.refused(&remote, code::FETCH_FAILED, "with no response")))
        .await;
    assert!(repo.polls() <= 1);
    let client = Client::with(|settings| settings.transfer_timeout = Duration::from_millis(100));
    client
        .refused(&remote, code::FETCH_FAILED, "the transfer timed out")
        .await;
}

#[tokio::test]
async fn a_download_over_the_limit_is_refused_and_not_repeated() {
    let (repo, remote) = served("app");
    let client = Client::with(|settings| settings.max_bytes = 50_000);
    repo.write("big", noise(1, 100_000)).commit("Big");
    for _ in 0..2 {
        client
            .refused(&remote, code::REPOSITORY_TOO_LARGE, "50000 bytes")
            .await;
    }
    assert_eq!(repo.fetches(), 1);
    assert_eq!(
        repo.remove("big").commit("Small"),
        client.id(&remote, "").await
    );
}

#[tokio::test]
async fn a_file_over_the_limit_is_refused_and_its_neighbours_are_read() {
    let (repo, remote) = served("app");
    let client = Client::new();
    repo.write("big", vec![b' '; tandem_manifest::yaml::MAX_FILE_BYTES + 1])
        .commit("Big");
    let snapshot = client.get(&remote, "").await.unwrap();
    expect(
        snapshot.read("big").map(drop),
        code::TOO_LARGE,
        "larger than",
    );
    assert_eq!(text(&snapshot, "a"), "one");
}

#[tokio::test]
async fn a_small_pack_that_would_fill_the_memory_is_refused_and_not_repeated() {
    let many = b"PACK\0\0\0\x02\x7f\xff\xff\xff".as_slice();
    let one_gibibyte = b"PACK\0\0\0\x02\0\0\0\x01\xb0\x80\x80\x80\x20".as_slice();
    for (head, words) in [
        (many, "objects"),
        (
            one_gibibyte,
            "one of its files is over the limit of 128 MiB",
        ),
    ] {
        let mock = Mock::start();
        let client = Client::new();
        mock.answer(move |request| {
            let (kind, body) = match request.path.ends_with("/info/refs") {
                true => (
                    "advertisement",
                    format!("0032{} HEAD\n0000", "1".repeat(40)).into_bytes(),
                ),
                false => ("result", [b"0008NAK\n", head, &[0; 100]].concat()),
            };
            Reply::status(200)
                .header(
                    "content-type",
                    &format!("application/x-git-upload-pack-{kind}"),
                )
                .body(body)
        });
        for _ in 0..2 {
            client
                .refused(
                    &Remote::new(mock.url("/app")),
                    code::REPOSITORY_TOO_LARGE,
                    words,
                )
                .await;
        }
        assert_eq!(mock.received().len(), 3);
    }
}

#[tokio::test]
async fn a_mirror_that_is_damaged_or_gone_heals() {
    let (repo, remote) = served("app");
    let replace = |file: PathBuf, change: fn(&mut Vec<u8>)| {
        let mut bytes = fs::read(&file).unwrap();
        change(&mut bytes);
        fs::remove_file(&file)
            .and_then(|()| fs::write(file, bytes))
            .unwrap();
    };
    for damage in ["pack", "idx", "config", "everything"] {
        let client = Client::new();
        client.id(&remote, "").await;
        let mirror = children(&client.folder).remove(0);
        let file = children(mirror.join("objects/pack"))
            .into_iter()
            .find(|file| file.extension().unwrap() == damage);
        match (damage, file) {
            (_, Some(file)) => replace(file, |bytes| bytes[12..60].fill(0xff)),
            ("config", _) => replace(mirror.join("config"), |bytes| bytes.fill(b'[')),
            _ => fs::remove_dir_all(&client.folder).unwrap(),
        }
        assert_eq!(
            text(&client.get(&remote, "").await.unwrap(), "a"),
            "one",
            "{damage}"
        );
        assert_eq!(repo.commit(damage), client.id(&remote, "").await);
        wait_for_mirrors(&client, 1).await;
    }
}

#[tokio::test]
async fn a_damaged_file_is_a_transient_error_once() {
    let (repo, remote) = served("app");
    let client = Client::new();
    repo.write("big", noise(1, 100_000)).commit("Big");
    client.id(&remote, "").await;
    let packs = children(children(&client.folder)[0].join("objects/pack"));
    let pack = packs
        .iter()
        .find(|file| file.extension().unwrap() == "pack")
        .unwrap();
    let mut bytes = fs::read(pack).unwrap();
    bytes[50_000] ^= 1;
    fs::remove_file(pack)
        .and_then(|()| fs::write(pack, bytes))
        .unwrap();
    let read = async || client.get(&remote, "").await.unwrap().read("big");
    assert!(is_transient(&expect(
        read().await.map(drop),
        code::MIRROR_FAILED,
        "mirror"
    )));
    assert!(read().await.unwrap() == noise(1, 100_000));
}

#[tokio::test]
async fn an_unused_mirror_is_removed_once_its_last_snapshot_is_dropped() {
    let (_repo, remote) = served("app");
    let (_other, other) = served("other");
    let client = Client::with(|settings| settings.keep_unused = Duration::ZERO);
    let snapshot = client.get(&remote, "").await.unwrap();
    client.id(&other, "").await;
    assert_eq!(
        (text(&snapshot, "a"), children(&client.folder).len()),
        ("one".into(), 2)
    );
    drop(snapshot);
    wait_for_mirrors(&client, 1).await;
}

#[tokio::test]
async fn a_mirror_does_not_grow_for_ever() {
    let (repo, remote) = served("app");
    let client = Client::with(|settings| settings.max_bytes = 50_000);
    for seed in 0..8 {
        repo.write("a", noise(seed, 20_000)).commit("Change");
        assert!(client.get(&remote, "").await.unwrap().read("a").unwrap() == noise(seed, 20_000));
    }
    wait_for_mirrors(&client, 1).await;
    assert!(children(children(&client.folder)[0].join("objects/pack")).len() <= 2 * 3);
}

#[tokio::test]
async fn a_dead_processs_mirrors_are_removed_and_a_live_ones_are_not() {
    let (_repo, remote) = served("app");
    let client = Client::new();
    client.id(&remote, "").await;
    for name in ["mirror-v1-left/objects", "unrelated"] {
        fs::create_dir_all(client.folder.path().join(name)).unwrap();
    }
    // The cleanup skips a folder that is locked, and a child that another test is forking may
    // briefly hold the lock.
    eventually("only the dead process's mirror is gone", async || {
        Mirrors::new(Settings::new(client.folder.path()));
        ensure!(!client.folder.path().join("mirror-v1-left").exists());
        Ok(())
    })
    .await;
    assert_eq!(children(&client.folder).len(), 2);
}

#[test]
fn a_user_can_clone_from_the_test_server_and_push_to_it() {
    let (repo, _) = served("app");
    let clone = scratch("clone");
    let clone = clone.path().to_str().unwrap();
    repo.git(&["clone", &repo.url(), clone]);
    repo.git(&["-C", clone, "rm", "a"]);
    repo.git(&["-C", clone, "commit", "--message", "Remove a"]);
    repo.git(&["-C", clone, "push"]);
    assert_eq!(repo.head(), repo.git(&["-C", clone, "rev-parse", "HEAD"]));
    assert!(!repo.path().join("a").exists());
}
