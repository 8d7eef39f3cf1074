//! Trees rendered to manifests, with the real Helm and Kustomize and with chart repositories on
//! loopback.

mod cache;
mod charts;
mod confinement;
mod directory;
mod fixture;
mod helm;
mod images;
mod kustomize;
mod lookup;
mod servers;
