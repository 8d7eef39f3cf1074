//! What Tandem knows about a manifest without any I/O: how it is parsed, how it is identified, who
//! owns it, how its secrets are redacted and how an error in it is reported.
//!
//! Internal to Tandem. The engines' commands and resources are stable; this crate's items are not.

pub mod claims;
pub mod code;
pub mod kinds;
pub mod mask;
pub mod ownership;
pub mod read;
pub mod redact;
pub mod yaml;

mod digest;
mod id;
mod object;
mod problem;
mod text;

pub use code::Code;
pub use digest::Digest;
pub use id::{GroupKind, ObjectId, is_dns_label};
pub use object::{Manifest, Object, Origin, api_group};
pub use ownership::Owner;
pub use problem::Problem;
pub use text::{printable, truncate, truncate_middle};
