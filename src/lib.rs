//! tmpl builds sandbox templates from shell scripts. Its interface is the `tmpl` command.
#![allow(dead_code, unused_imports)]

mod digest;
mod error;
mod home;
mod target;
mod trace;
mod tree;
mod ui;
