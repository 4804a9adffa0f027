//! Stories of a user with the `tmpl` binary, on real namespaces. `scripts/test` sets up what they need.

mod building;
mod certificates;
mod conformance;
mod downloads;
mod local;
mod locks;
mod mirrors;
mod pins;
mod support;
