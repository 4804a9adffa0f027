//! The labels and tags by which a project's things are known in a daemon. They are a stored format.
//!
//! Images and containers inherit labels, so those of a user who builds on a template have them too. A
//! label therefore only narrows a listing: a thing is ours if it also has our name.

use std::collections::HashMap;

use tmpl_base::digest::Digest;

pub const PROJECT: &str = "tmpl.project";
pub const TEMPLATE: &str = "tmpl.template";
/// On a layer: the hash of its key and its parent.
pub const LAYER: &str = "tmpl.layer";
pub const PARENT: &str = "tmpl.parent";
pub const NOTES: &str = "tmpl.notes";
pub const RECEIPT: &str = "tmpl.receipt";
pub const BUILD: &str = "tmpl.build";
/// On a container, and on all that goes with it: the machine's id.
pub const MACHINE: &str = "tmpl.machine";
pub const FORK_INFO: &str = "tmpl.tenancy";
pub const ISOLATION: &str = "tmpl.isolation";
pub const CACHE: &str = "tmpl.cache";
pub const CREATED: &str = "tmpl.created";
/// Stands for the home and the host of the run that made a thing.
pub const HOME: &str = "tmpl.home";

pub type Labels = HashMap<String, String>;

pub struct Names {
    pub project: String,
}

impl Names {
    /// The repository of layers and receipts. Its host is no registry, so that a name which the daemon
    /// lacks can never be pulled from a stranger.
    pub fn store(&self) -> String {
        format!("tmpl.local/{}", self.project)
    }

    /// The repository of a template's builds.
    pub fn repository(&self, template: &str) -> String {
        format!("{}/{template}", self.store())
    }

    /// A glob for each of the tags `KIND-…` in the store.
    pub fn all_of(&self, kind: &str) -> String {
        format!("{}:{kind}-*", self.store())
    }

    /// Globs for the tags of a kind that may be about `subject`. Those of tmpl 0.1 end with their time.
    pub fn about(&self, kind: &str, subject: &str) -> Vec<String> {
        let old = format!("{}:{kind}-{}", self.store(), "?".repeat(16));
        vec![format!("{}-{}", self.all_of(kind), Digest::of(subject).short()), old]
    }

    /// A glob for each tag of each template.
    pub fn all_builds(&self) -> String {
        format!("{}:*", self.repository("*"))
    }

    pub fn filter(&self) -> String {
        format!("{PROJECT}={}", self.project)
    }

    /// Podman lets more through a filter of several labels than Docker does.
    pub fn owns(&self, labels: &Labels) -> bool {
        labels.get(PROJECT) == Some(&self.project)
    }

    pub fn labels<const N: usize>(&self, more: [(&str, String); N]) -> Labels {
        let all = [(PROJECT, self.project.clone())].into_iter().chain(more);
        all.map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

/// The name of a machine's container, network and Compose project.
pub fn machine(id: &str) -> String {
    format!("tmpl-{id}")
}

/// A tag in the store. It sorts by its time, and `Names::about` finds it.
pub fn timed_tag(kind: &str, nanosecond: i128, subject: &str) -> String {
    format!("{kind}-{nanosecond:016x}-{}", Digest::of(subject).short())
}

pub fn time_of(tag: &str, kind: &str) -> Option<i128> {
    i128::from_str_radix(tag.strip_prefix(kind)?.split('-').nth(1)?, 16).ok()
}

/// The tags that an image has in one repository.
pub fn tags_in<'a>(tags: &'a [String], repository: &str) -> impl Iterator<Item = &'a str> {
    tags.iter().filter_map(move |tag| tag.strip_prefix(repository)?.strip_prefix(':'))
}
