//! The flags that limit a command to some of the Applications.

use crate::app::App;

/// Which Applications a command is about. An empty list selects all.
#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None)]
pub struct AppFilter {
    /// Only the Applications of these names
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    app: Vec<String>,
    /// Only those of these projects
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    project: Vec<String>,
    /// Only those that deploy to these clusters
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    cluster: Vec<String>,
}

impl AppFilter {
    /// Whether no flag is given.
    pub fn is_empty(&self) -> bool {
        self.app.is_empty() && self.project.is_empty() && self.cluster.is_empty()
    }

    pub(super) fn includes(&self, app: &App) -> bool {
        let lists =
            |list: &[String], name: &str| list.is_empty() || list.iter().any(|entry| entry == name);

        let place = app.place();
        // One that was refused before its cluster was found may well be meant.
        lists(&self.app, app.application.name())
            && lists(&self.project, app.application.project())
            && (place.cluster.is_empty() || lists(&self.cluster, &place.cluster))
    }
}
