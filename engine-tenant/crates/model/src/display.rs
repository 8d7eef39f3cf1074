//! Shows an enum as a status spells it.

/// Implements `Display` for enums that serialise as one string, so that messages, metrics and pages
/// use the stored spelling.
macro_rules! display_as_stored {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )+};
}

pub(crate) use display_as_stored;
