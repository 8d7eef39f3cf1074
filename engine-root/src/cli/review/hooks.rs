//! Which of a chart's hooks a change would run. Everything here is pure.

use tandem_configsync::desired::{Desired, release::Release};
use tandem_manifest::Object;
use tandem_source::render::RELEASE;
use tandem_sync::hook::{HELM_HOOK, HelmEvent};

use super::forecast::Forecast;

/// What happens to a release.
#[derive(Clone, Copy)]
pub enum Occasion {
    Install,
    Upgrade,
    Delete,
}

impl Occasion {
    /// For a release that begins. `is_installed` tells whether an earlier one has been applied.
    pub fn of_release(is_installed: bool) -> Self {
        if is_installed {
            Self::Upgrade
        } else {
            Self::Install
        }
    }

    fn events(self) -> [HelmEvent; 2] {
        match self {
            Self::Install => [HelmEvent::PreInstall, HelmEvent::PostInstall],
            Self::Upgrade => [HelmEvent::PreUpgrade, HelmEvent::PostUpgrade],
            Self::Delete => [HelmEvent::PreDelete, HelmEvent::PostDelete],
        }
    }
}

/// The events at which a manifest runs. `None` for an ordinary object, and empty for a chart's test.
pub fn events(object: &Object) -> Option<Vec<HelmEvent>> {
    object.annotation(RELEASE)?;
    HelmEvent::list(object.annotation(HELM_HOOK))
}

/// Adds each run of a hook. `old` is what the RootSync declared before, if that is known.
pub fn add_runs(
    release: &Release,
    occasion: Occasion,
    old: Option<&Desired>,
    forecast: &mut Forecast,
) {
    let old_hooks = old
        .and_then(|old| old.release(&release.name))
        .map(|old| &old.hooks);
    for event in occasion.events() {
        for hook in release.hooks_of(event) {
            let target = &hook.target;
            let earlier = old_hooks.into_iter().flatten().map(|old| &*old.target);
            let earlier = earlier.filter(|old| old.id == target.id);
            // Hooks that have only a `generateName` share an identity.
            let before =
                earlier.max_by_key(|old| (old.is_same_as(target), old.origin == target.origin));
            forecast.add_hook(target, before, event.as_str());
        }
    }
}
