//! Divides the Applications among the replicas that run with `--share`.

pub mod affinity;
