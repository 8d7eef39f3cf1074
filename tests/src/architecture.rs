//! The processors that Tandem is released for.

use std::env::consts::ARCH;

use anyhow::{Result, bail};

/// A 64-bit, little-endian processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Architecture {
    /// x86-64.
    Amd64,
    /// AArch64.
    Arm64,
}

impl Architecture {
    /// This machine's.
    pub fn host() -> Result<Self> {
        match ARCH {
            "x86_64" => Ok(Self::Amd64),
            "aarch64" => Ok(Self::Arm64),
            other => bail!("{other} is not supported; use an x86-64 or arm64 machine"),
        }
    }

    /// The one that a program is built for, from its ELF header. `None` for any other file.
    pub fn of_program(bytes: &[u8]) -> Option<Self> {
        if !bytes.starts_with(b"\x7fELF\x02\x01") {
            return None;
        }
        match bytes.get(18..20)? {
            [62, 0] => Some(Self::Amd64),
            [183, 0] => Some(Self::Arm64),
            _ => None,
        }
    }

    /// Its name in `uname -m`, Rust's targets and Debian's library folders.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    /// Its name in an image's configuration.
    pub fn in_images(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}
