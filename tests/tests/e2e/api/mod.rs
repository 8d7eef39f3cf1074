//! The developers' commands, the API and the console, against a confined tenant engine.

mod access;
mod browser;
mod chromium;
mod commands;
mod console;
mod deletion;
mod fixture;
mod isolation;
mod issuer;
mod logs;
mod objects;
mod provider;
mod releases;
mod roles;
mod sessions;
mod tokens;
