//! The conda-forge builds that the tests run, for x86-64 Linux.

/// One package file and its SHA-256.
pub(super) struct Package(pub &'static str, pub &'static str);

/// Packages that are unpacked into one folder.
pub(super) struct Bundle {
    /// The programs that it provides, as paths in that folder.
    pub programs: &'static [&'static str],
    /// The programs' package, then their libraries'.
    pub packages: &'static [Package],
}

pub(super) const CHANNEL: &str = "https://conda.anaconda.org/conda-forge/linux-64";

pub(super) const BUNDLES: &[Bundle] = &[
    Bundle {
        programs: &["bin/etcd"],
        packages: &[Package(
            "etcd-3.4.16-ha8f183a_0.tar.bz2",
            "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        )],
    },
    Bundle {
        programs: &[
            "bin/kube-apiserver",
            "bin/kube-controller-manager",
            "bin/kube-scheduler",
        ],
        packages: &[Package(
            "kubernetes-server-1.34.3-h6950dcc_0.conda",
            "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        )],
    },
    Bundle {
        programs: &["bin/kubelet"],
        packages: &[Package(
            "kubernetes-node-1.34.3-h6950dcc_0.conda",
            "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
        )],
    },
    Bundle {
        programs: &["bin/kubectl"],
        packages: &[Package(
            "kubernetes-client-1.34.3-h6950dcc_0.conda",
            "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        )],
    },
    Bundle {
        programs: &["bin/helm"],
        packages: &[Package(
            "kubernetes-helm-4.2.0-h519d9b9_0.conda",
            "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        )],
    },
    Bundle {
        programs: &["bin/kustomize"],
        packages: &[Package(
            "kustomize-5.8.1-ha8f183a_0.conda",
            "be2209a7226f840c39efa6a794706dbabcea5638fa4c31c658b513a95d3c8856",
        )],
    },
    Bundle {
        programs: &["bin/cosign"],
        packages: &[Package(
            "cosign-3.0.4-ha1ccbab_0.conda",
            "047e710de2ebe65c847d811f9f9d8cc39fec1ecca160ef2d38522bd5e825793b",
        )],
    },
    Bundle {
        programs: &["bin/cosign"],
        packages: &[Package(
            "cosign-2.6.0-ha1ccbab_0.conda",
            "b8fded43825ee49e6a6d54c29f226a676abf45a44c6be21b1840124236dd008f",
        )],
    },
    Bundle {
        programs: &["bin/crane"],
        packages: &[Package(
            "crane-0.21.6-hfc2019e_0.conda",
            "9ea6c7b64f5599813539a0c28f8a1359efe8fc05ac32fdc30793e0d5927d6ae9",
        )],
    },
    Bundle {
        programs: &["bin/oras"],
        packages: &[Package(
            "oras-1.2.3-ha770c72_0.conda",
            "29a6081af527826232fa3c2cb7379279060c1ffd4088caba855cbc4961325ce1",
        )],
    },
    Bundle {
        programs: &["bin/prometheus"],
        packages: &[Package(
            "prometheus-2.34.0-ha8f183a_0.tar.bz2",
            "8fa3d0b91d722c2e98ce9f74f497f9e5a7134f60cd9454766a84bd887b948954",
        )],
    },
    Bundle {
        programs: &["bin/sshd", "bin/ssh-keygen"],
        packages: &[
            Package(
                "openssh-10.5p1-hcbcca31_0.conda",
                "5a00c0b964c2701d10807d3e93b1ad4c6d67f1f6fff206cf4c3bc3022f54fbd5",
            ),
            Package(
                "openssl-3.6.5-h781a0a9_0.conda",
                "9c1533f1cf784f0e250919c0c9762d0b0e6bc727a79290ffb7cea1ceca1d038c",
            ),
            Package(
                "krb5-1.22.2-hbc21106_2.conda",
                "2a5c38c85e63df84c4e69ee71439841ce570d259ae3060627bb9a49a938d66f4",
            ),
            Package(
                "keyutils-1.6.3-h7cc23a3_1.conda",
                "dd053c96dcb0dcfd59422aefea9d2fe937a190167f34fba7893ec1e10a7e8963",
            ),
            Package(
                "libxcrypt-4.4.38-h280c20c_0.conda",
                "f7e9292dd219a6435bbb1223da9586c3e70d66d169c5a92f08db3f2127df04e9",
            ),
            Package(
                "libzlib-1.3.2-h25fd6f3_3.conda",
                "eb8a0db0aa570124f7d2a93d7c7f596e3390df5e047818d873baad32985fc736",
            ),
        ],
    },
];
