//! The pull-request checks of both engines, through the real programs.

mod applications;
mod ci;
mod convert;
mod editors;
mod fixture;
mod fleet;
mod functions;
mod globs;
mod prediction;
mod removals;
mod root_diff;
mod root_vet;
mod tenant;
mod views;
