//! The developers' commands. Each is written against the API, which [`transport`] reaches by either
//! of two ways.

mod answers;
mod app;
mod deletion;
mod follow;
mod inspect;
mod last_diff;
mod proj;
mod repo;
mod show;
mod transport;

pub use app::Command as App;
pub use proj::Command as Proj;
pub use repo::Command as Repo;
pub use transport::{Path, Route};
