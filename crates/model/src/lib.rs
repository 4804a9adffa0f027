//! A project as data: its files and locks, the plan and fingerprint that follow from them, and the receipts of builds.

pub mod dockerfile;
pub mod fetches;
pub mod git_history;
pub mod guest;
mod lock_file;
pub mod pin;
pub mod plan;
pub mod project;
pub mod reads;
pub mod receipt;
pub mod strict_shell;
