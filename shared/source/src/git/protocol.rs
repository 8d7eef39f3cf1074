//! The messages of Git's `upload-pack` service, in the original version that every server speaks.
//!
//! A download is a single round trip: the client names the objects that it wants and a few commits
//! that it has, and the server sends a pack.

use std::io::{self, Read, Write};

use git2::Oid;

use super::refs::Refs;

/// The maximum size of a list of refs, which is about 400,000 refs.
pub(super) const MAX_LISTING_BYTES: u64 = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("the answer is not in Git's protocol")]
    Malformed,
    #[error("it uses SHA-256 commit ids, which are not supported")]
    Sha256,
    #[error("the server said: {0}")]
    Server(String),
    #[error("the answer broke off: {0}")]
    Read(io::Error),
    #[error("{0}")]
    Write(io::Error),
}

/// How much history a download includes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    /// Only the wanted commits. The commits that the client has are declared to be shallow too.
    Shallow,
    Full,
}

/// A server's refs and capabilities.
#[derive(Debug, Default)]
pub(super) struct Listing {
    pub refs: Refs,
    capabilities: Vec<String>,
}

impl Listing {
    pub fn read(input: &mut impl Read) -> Result<Self, Error> {
        let mut listing = Self::default();
        let mut next = packet(input)?;
        if next
            .as_ref()
            .is_some_and(|line| line.starts_with(b"# service="))
        {
            while packet(input)?.is_some() {}
            next = packet(input)?;
        }
        while let Some(line) = next {
            listing.add(String::from_utf8_lossy(&line).trim_end_matches('\n'))?;
            next = packet(input)?;
        }
        Ok(listing)
    }

    fn add(&mut self, line: &str) -> Result<(), Error> {
        let (line, capabilities) = line.split_once('\0').unwrap_or((line, ""));
        if !capabilities.is_empty() {
            self.capabilities = capabilities.split(' ').map(String::from).collect();
            self.refs.head = self
                .capabilities
                .iter()
                .find_map(|c| c.strip_prefix("symref=HEAD:"))
                .map(String::from);
        }
        match line.split_once(' ').ok_or(Error::Malformed)? {
            ("version" | "shallow", _) => {}
            (id, _) if id.len() == 64 => return Err(Error::Sha256),
            (id, _) if id.len() != 40 => return Err(Error::Malformed),
            // What an annotated tag points at is read from the tag itself.
            (_, name) if name.ends_with("^{}") => {}
            (id, name) => {
                let id = id.parse().map_err(|_| Error::Malformed)?;
                self.refs.targets.insert(name.into(), id);
            }
        }
        Ok(())
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.capabilities
            .iter()
            .any(|offered| offered == capability)
    }

    /// The request for the objects `wants`, from a client that already has `haves`.
    pub fn request(&self, wants: &[Oid], haves: &[Oid], depth: Depth) -> Vec<u8> {
        let useful = [
            "multi_ack_detailed",
            "side-band-64k",
            "thin-pack",
            "ofs-delta",
            "shallow",
        ];
        let mut capabilities: String = useful
            .iter()
            .filter(|c| self.offers(c))
            .flat_map(|c| [" ", c])
            .collect();
        let line = |text: String| format!("{:04x}{text}\n", text.len() + 5);
        let mut request = String::new();
        for id in wants {
            request += &line(format!("want {id}{capabilities}"));
            // Only the first line lists the capabilities.
            capabilities.clear();
        }
        if depth == Depth::Shallow {
            request.extend(haves.iter().map(|id| line(format!("shallow {id}"))));
            request += &line("deepen 1".into());
        }
        request += "0000";
        request.extend(haves.iter().map(|id| line(format!("have {id}"))));
        request += &line("done".into());
        request.into_bytes()
    }
}

/// Copies the pack out of the response to a request.
pub(super) fn copy_pack(input: &mut impl Read, pack: &mut impl Write) -> Result<(), Error> {
    let mut pack_started = false;
    loop {
        let length_prefix = length_prefix(input)?;
        if &length_prefix == b"PACK" && !pack_started {
            io::copy(&mut length_prefix.chain(input), pack).map_err(Error::Write)?;
            return Ok(());
        }
        match body(length_prefix, input)?.as_deref() {
            None if pack_started => return Ok(()),
            Some([1, data @ ..]) => {
                pack_started = true;
                pack.write_all(data).map_err(Error::Write)?;
            }
            Some([3, message @ ..]) => return Err(Error::Server(excerpt(message))),
            // Acknowledgements, shallow boundaries and progress messages.
            _ => {}
        }
    }
}

/// The start of a server's message, on one line.
pub(super) fn excerpt(message: &[u8]) -> String {
    String::from_utf8_lossy(message)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .chars()
        .take(300)
        .collect()
}

/// The next packet, or `None` for the flush packet that ends a section.
fn packet(input: &mut impl Read) -> Result<Option<Vec<u8>>, Error> {
    body(length_prefix(input)?, input)
}

fn length_prefix(input: &mut impl Read) -> Result<[u8; 4], Error> {
    let mut length_prefix = [0; 4];
    input.read_exact(&mut length_prefix).map_err(Error::Read)?;
    Ok(length_prefix)
}

fn body(length_prefix: [u8; 4], input: &mut impl Read) -> Result<Option<Vec<u8>>, Error> {
    let mut length = [0; 2];
    hex::decode_to_slice(length_prefix, &mut length).map_err(|_| Error::Malformed)?;
    let mut body = match u16::from_be_bytes(length) {
        0 => return Ok(None),
        length => vec![0; usize::from(length).checked_sub(4).ok_or(Error::Malformed)?],
    };
    input.read_exact(&mut body).map_err(Error::Read)?;
    match body.strip_prefix(b"ERR ") {
        Some(message) => Err(Error::Server(excerpt(message))),
        None => Ok(Some(body)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0123456789012345678901234567890123456789";

    fn packets(lines: &[&str]) -> String {
        let packet = |line: &&str| {
            if line.is_empty() {
                "0000".into()
            } else {
                format!("{:04x}{line}", line.len() + 4)
            }
        };
        lines.iter().map(packet).collect()
    }

    #[test]
    fn a_listing_that_is_cut_short_anywhere_is_an_error_and_not_fewer_refs() {
        let head = format!("{ID} HEAD\0shallow symref=HEAD:refs/heads/x\n");
        let main = format!("{ID} refs/heads/x\n");
        let whole = packets(&["# service=git-upload-pack\n", "", &head, &main, ""]);
        let listing = Listing::read(&mut whole.as_bytes()).unwrap();
        assert_eq!(
            (listing.refs.head.as_deref(), listing.refs.targets.len()),
            (Some("refs/heads/x"), 2)
        );
        for end in 0..whole.len() {
            assert!(
                Listing::read(&mut &whole.as_bytes()[..end]).is_err(),
                "{end}"
            );
        }
    }

    #[test]
    fn a_pack_is_found_with_or_without_side_bands() {
        let banded = packets(&[
            "shallow x",
            "",
            "NAK\n",
            "\u{2}counting",
            "\u{1}PACKab",
            "\u{1}cd",
            "",
        ]);
        for response in [banded, packets(&["NAK\n"]) + "PACKabcd"] {
            let mut pack = Vec::new();
            copy_pack(&mut response.as_bytes(), &mut pack).unwrap();
            assert_eq!(pack, b"PACKabcd");
        }
        let failed = packets(&["NAK\n", "\u{1}PACK", "\u{3}out of\nmemory\n"]);
        let error = copy_pack(&mut failed.as_bytes(), &mut Vec::new()).unwrap_err();
        assert_eq!(error.to_string(), "the server said: out of memory");
    }
}
