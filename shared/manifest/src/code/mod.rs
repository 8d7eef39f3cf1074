//! Stable error codes, with one file for each area. A number is never reused.

use std::fmt;

use serde::{Serialize, Serializer};

/// Declares an area's codes. Each one's doc comment is its entry in `docs/reference/errors.md`.
macro_rules! codes {
    ($area:literal; $($(#[doc = $meaning:literal])+ $name:ident = $number:literal;)*) => {
        $($(#[doc = $meaning])+ pub const $name: super::Code = super::Code($number);)*
        pub(super) const AREA: super::Area = super::Area {
            title: $area,
            codes: &[$(($name, concat!($($meaning),+))),*],
        };
    };
}

mod access;
mod applications;
mod applicationsets;
mod applying;
mod fetching;
mod platform;
mod projects;
mod reading;
mod reviewing;
mod rootsyncs;

pub use access::*;
pub use applications::*;
pub use applicationsets::*;
pub use applying::*;
pub use fetching::*;
pub use platform::*;
pub use projects::*;
pub use reading::*;
pub use reviewing::*;
pub use rootsyncs::*;

/// An error code, shown as `TDM` and four digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Code(u16);

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TDM{}", self.0)
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// One section of the error index.
pub struct Area {
    /// The heading in the index.
    pub title: &'static str,
    /// Each code, with its cause and remedy.
    pub codes: &'static [(Code, &'static str)],
}

/// Every code, in the order of their numbers.
pub const AREAS: &[Area] = &[
    reading::AREA,
    fetching::AREA,
    applying::AREA,
    rootsyncs::AREA,
    platform::AREA,
    applications::AREA,
    projects::AREA,
    applicationsets::AREA,
    access::AREA,
    reviewing::AREA,
];

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_rise_and_never_repeat() {
        let codes: Vec<_> = super::AREAS
            .iter()
            .flat_map(|area| area.codes)
            .map(|(code, _)| code)
            .collect();
        assert!(codes.is_sorted_by(|a, b| a < b), "{codes:?}");
    }
}
