//! The pull-request checks of both engines, through the real programs.

mod addons;
mod applications;
mod ci;
mod contexts;
mod convert;
mod editors;
mod fixture;
mod fleet;
mod functions;
mod globs;
mod nested;
mod prediction;
mod refusals;
mod removals;
mod root_diff;
mod root_vet;
mod tenant;
mod views;
