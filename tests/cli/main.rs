//! Stories of a user with the `tmpl` binary, on real namespaces. `scripts/test` sets up what they need.

mod android;
mod bad_input;
mod boat;
mod building;
mod certificates;
mod conformance;
mod crashes;
mod docker;
mod downloads;
mod editors;
mod examples;
mod fingerprints;
mod forks;
mod isolation;
mod linux;
mod local;
mod locks;
mod mirrors;
mod pins;
mod registries;
mod reports;
mod since;
mod starting;
mod support;
mod templates;
mod upkeep;
