//! Mutated responses, addresses and settings.

use super::{
    Revision, Signers, VersionRange,
    address::{self, Address},
    known_hosts::KnownKeys,
    protocol::{self, Listing},
};

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";

fn packets(lines: &[&str]) -> Vec<u8> {
    let packet = |line: &&str| {
        if line.is_empty() {
            "0000".into()
        } else {
            format!("{:04x}{line}", line.len() + 4)
        }
    };
    lines.iter().map(packet).collect::<String>().into_bytes()
}

#[test]
fn fuzzed_listings_and_packs_are_read_or_refused() {
    let named = |name: &str| format!("{} {name}\n", "a1".repeat(20));
    let head = named("HEAD\0shallow symref=HEAD:refs/heads/main");
    let main = named("refs/heads/main");
    let tag = named("refs/tags/v1.2.0");
    tandem_fuzz::bytes(
        &[&packets(&[
            "# service=git-upload-pack\n",
            "",
            &head,
            &main,
            &tag,
            "",
        ])],
        |mut bytes| {
            let Ok(listing) = Listing::read(&mut bytes) else {
                return false;
            };
            ["", "main", "1.*", "a1a1a1a"]
                .into_iter()
                .for_each(|name| drop(listing.refs.resolve(&Revision::from(name))));
            true
        },
    );
    let banded = packets(&[
        "shallow x",
        "",
        "NAK\n",
        "\u{2}counting",
        "\u{1}PACKab",
        "\u{1}cd",
        "",
    ]);
    tandem_fuzz::bytes(&[&banded, b"0008NAK\nPACKabcd"], |bytes| {
        let mut pack = Vec::new();
        let result = protocol::copy_pack(&mut &*bytes, &mut pack);
        assert!(pack.len() <= bytes.len());
        result.is_ok()
    });
}

#[test]
fn fuzzed_addresses_compare_alike_from_either_side() {
    let samples = [
        "https://ada:word@Example.com:443/a/b.git/",
        "ssh://git@[::1]:2222/~a/b",
        "git@example.com:a/b.git",
    ];
    tandem_fuzz::text(&samples, |text| {
        super::redact(text);
        address::resolve(samples[0], text);
        address::resolve(text, "../other.git");
        for sample in samples {
            assert_eq!(
                address::same_repository(sample, text),
                address::same_repository(text, sample),
                "{sample}"
            );
        }
        Address::parse(text).is_ok()
    });
}

#[test]
fn a_fuzzed_range_picks_the_same_tag_in_any_order() {
    let tags = [
        "0.0.1",
        "v1.2.3",
        "1.3.0-rc.1",
        "1.4.0",
        "2.0.0+b",
        "18446744073709551615.0.0",
        "main",
    ];
    tandem_fuzz::text(
        &[
            "1.2.*",
            "~1.2",
            "^0.0.1 || ^2",
            ">=1.0.0-0, <2.0.0 !=1.4",
            "1.0 - 1.4",
        ],
        |text| {
            let Some(range) = VersionRange::parse(text) else {
                return false;
            };
            assert_eq!(range.best(tags), range.best(tags.into_iter().rev()));
            true
        },
    );
}

#[test]
fn fuzzed_host_keys_and_signers_accept_no_unknown_key() {
    let hosts = format!(
        "# note\n[example.com]:22,*.example.com,!bad.example.com {KEY}\n@revoked other \
         {KEY}\n|1|c2FsdA==|aGFzaA== {KEY}"
    );
    tandem_fuzz::text(&[&hosts, &format!("git.example.com {KEY} note")], |text| {
        let keys = KnownKeys::of(text, "git.example.com", 22);
        assert!(!keys.accept(b"an unknown key"));
        !keys.types().is_empty()
    });
    tandem_fuzz::text(&[KEY, &format!("{KEY} ada@example.com")], |text| {
        Signers::from_keys(&[text]).is_ok()
    });
}
