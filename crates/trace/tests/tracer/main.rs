//! The tracer, called as `tmpl trace` calls it. No test here needs privileges or the network.

mod bad_input;
mod compilers;
mod directives;
mod expansions;
mod filters;
mod generator;
mod handover;
mod idioms;
mod indirect;
mod limits;
mod needless;
mod opened;
mod property;
mod support;
mod traps;
mod warnings;
