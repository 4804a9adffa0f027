//! The engine on the backend in memory. No test here starts a process, or needs privileges or the network.

mod building;
mod guest;
mod histories;
mod runner;
mod sharing;
