//! The developers' commands: `app`, `proj` and `repo`. Each is written against the API, which
//! [`transport`] reaches over HTTP or calls in this process.

mod app;
mod args;
mod deletion;
mod history;
mod inspect;
mod last_diff;
mod logs;
mod proj;
mod repo;
mod responses;
mod rollout;
mod rows;
mod show;
mod sync;
mod transport;
mod wait;

pub use app::Command as App;
pub use proj::Command as Proj;
pub use repo::Command as Repo;
pub use transport::{ConnectionFlags, Path};
