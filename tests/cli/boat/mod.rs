//! The boat backend, against a stand-in for the service whose sandboxes really run the scripts.

mod agent;
mod android;
mod capacity;
mod cuts;
mod disks;
mod downloads;
mod faults;
mod forks;
mod formats;
mod gateway;
mod hold;
mod network;
mod outages;
mod record;
mod rehearsal;
mod sdk;
mod secrets;
mod shell;
mod shipped;
mod suite;

/// A template whose fork shows which version it is.
fn version(number: usize) -> String {
    format!("step = [{{ run = 'echo {number} >/opt/version' }}]\n")
}
