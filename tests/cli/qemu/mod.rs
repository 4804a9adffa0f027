//! The `qemu` backend, on real QEMU. Most stories have a guest of BusyBox and Debian's kernel; those in
//! `debian` have the shipped `linux`, and are run by `scripts/test-qemu`.

mod bases;
mod debian;
mod faults;
mod forks;
mod formats;
mod names;
mod network;
mod registry;
mod releases;
pub mod tiny;

mod conformance {
    use super::tiny;
    use crate::conformance::{Feature, Subject};

    fn subject() -> Subject {
        Subject {
            project: tiny::project(),
            every_step: true,
            lacks: &[Feature::Images],
            leftovers: Box::new(tiny::leftovers),
            _fixtures: Box::new(()),
        }
    }

    crate::conformance!(
        #[ignore = "run by scripts/test-daemons"]
        subject
    );
}
