//! Spellings of addresses. Nothing here makes a request.

use tandem_source::git::{Auth, Remote, normalize, redact, same_repository};

#[test]
fn spellings_of_one_address_are_normalised_alike() {
    for (url, expected) in [
        (
            " HTTPS://me:secret@Git.Example.com:443/Team/App.git/",
            "https://git.example.com/team/app",
        ),
        (
            "https://git.example.com/team/other/../%61pp",
            "https://git.example.com/team/app",
        ),
        (
            "https://git.example.com:8443/app",
            "https://git.example.com:8443/app",
        ),
        (
            "git@git.example.com:team/app.git",
            "ssh://git@git.example.com/team/app",
        ),
        (
            "ssh://git.example.com:22/team/app",
            "ssh://git@git.example.com/team/app",
        ),
        ("me@[::1]:app", "ssh://me@[::1]/app"),
        ("/srv/app/.git", "file:///srv/app"),
    ] {
        assert_eq!(normalize(url).as_deref(), Some(expected), "{url}");
    }
    assert!(same_repository(
        "https://git.example.com/Team/app",
        "ssh://git@git.example.com:7999/team/app.git"
    ));
    assert!(!same_repository(
        "https://git.example.com/team/app",
        "https://git.example.com/team/app2"
    ));
}

#[test]
fn an_address_that_could_mean_two_things_is_refused_without_showing_its_password() {
    for url in [
        "",
        "git.example.com/app",
        "../app",
        "https://me:secret@git.example.com/team/..%2Fother/app",
        "https://me:secret@git.example.com/team/..;/other/app",
        "https://git.example.com/app?token=secret",
        "https://me:secret/more@git.example.com/app",
        "https://me:secret#@git.example.com/app",
        "https://me:secret@git.example.com\\@example.org/app",
        "me:secret@git.example.com/app\nx",
        "git@git.example.com:team/../other",
        "git@git.example.com:--upload-pack=x",
        "git://git.example.com/app",
        "file://git.example.com/app",
    ] {
        let problem = Remote {
            allow_local: true,
            ..Remote::new(url)
        }
        .check()
        .unwrap_err();
        assert!(
            normalize(url).is_none() && !problem.message.contains("secret"),
            "{url}: {problem}"
        );
    }
    assert_eq!(
        redact("https://secret@git.example.com/a@b"),
        "https://git.example.com/a@b"
    );
    assert_eq!(redact("git@git.example.com:app"), "git@git.example.com:app");
}

#[test]
fn no_text_makes_the_address_functions_panic() {
    let pieces = [
        "https://", "ssh://", "file://", "a", "é", "@", ":", "/", "..", "[", "]", "%", "2F", "~",
        " ", "?",
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..5000 {
        let url: String = (0..random.usize(..9))
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect();
        assert_eq!(
            normalize(&url).is_some(),
            same_repository(&url, &url),
            "{url}"
        );
        assert!(redact(&url).len() <= url.len());
    }
}

#[test]
fn only_googles_git_hosts_may_be_given_a_google_token() {
    for (url, allowed) in [
        (
            "https://source.developers.google.com/p/project/r/repo",
            true,
        ),
        (
            "https://name-123-git.us-central1.sourcemanager.dev/project/repo.git",
            true,
        ),
        ("https://team.googlesource.com/repo", true),
        (
            "http://source.developers.google.com/p/project/r/repo",
            false,
        ),
        (
            "https://source.developers.google.com.example.com/repo",
            false,
        ),
        (
            "https://source.developers.google.com@example.com/repo",
            false,
        ),
        ("https://example.com/source.developers.google.com", false),
        ("https://notsourcemanager.dev/repo", false),
    ] {
        let remote = Remote {
            auth: Auth::Google {
                account: None,
                any_host: false,
            },
            ..Remote::new(url)
        };
        assert_eq!(remote.check().is_ok(), allowed, "{url}");
    }
}
