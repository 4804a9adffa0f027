//! tmpl builds sandbox templates from shell scripts. Its interface is the `tmpl` command.
#![allow(dead_code, unused_imports)]

mod apt;
mod archive;
mod digest;
mod error;
mod home;
mod net;
mod pin;
mod target;
mod trace;
mod tree;
mod ui;
