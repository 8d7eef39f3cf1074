//! The programs that the image has, for arm64 Linux. These are their projects' own releases, at the
//! versions in `pins.rs`.

use super::pins::{Bundle, Package};

pub(super) const BUNDLES: &[Bundle] = &[
    Bundle {
        programs: &["linux-arm64/helm"],
        packages: &[Package(
            "https://get.helm.sh/helm-v4.2.0-linux-arm64.tar.gz",
            "1f8de130dfbd04de64978e7b852a7a547be1404956a366608276d2520b678670",
        )],
    },
    Bundle {
        programs: &["kustomize"],
        packages: &[Package(
            "https://github.com/kubernetes-sigs/kustomize/releases/download/kustomize%2Fv5.8.1/\
             kustomize_v5.8.1_linux_arm64.tar.gz",
            "0953ea3e476f66d6ddfcd911d750f5167b9365aa9491b2326398e289fef2c142",
        )],
    },
];

#[cfg(test)]
mod tests {
    use super::super::{Architecture, bundle};

    #[test]
    fn both_architectures_have_the_same_versions() {
        for name in ["helm", "kustomize"] {
            let [amd64, arm64] = [Architecture::Amd64, Architecture::Arm64]
                .map(|architecture| bundle(name, architecture).unwrap().0.packages[0].file());
            let version = amd64.rsplit('-').nth(1).unwrap();
            let mut words = arm64.split(['-', '_']);
            assert!(words.any(|word| word == format!("v{version}")), "{arm64}");
        }
    }
}
