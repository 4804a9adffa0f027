//! A build's receipt as it is before the first step.

use std::collections::BTreeMap;

use tmpl_model::reads::Unrecorded;
use tmpl_model::receipt::{self, BuildId, Parent, Receipt, SnapshotId};

use crate::Run;

impl Run<'_> {
    pub(super) fn blank_receipt(&self, build: BuildId, parent: Option<&Receipt>) -> Receipt {
        let plan = self.plan;
        Receipt {
            format: receipt::FORMAT,
            project: self.workspace.project.name.clone(),
            template: plan.name.clone(),
            build,
            backend: plan.target.backend,
            arch: plan.target.arch,
            size: plan.target.size,
            created: self.workspace.now(),
            fingerprint: plan.fingerprint,
            manifest: plan.manifest.clone(),
            parent: parent
                .map(|parent| Parent { template: parent.template.clone(), build: parent.build.clone() }),
            snapshot: SnapshotId::default(),
            fork: plan.fork.on(parent.map(|parent| parent.fork.base()).unwrap_or_default()),
            steps: Vec::new(),
            packages: BTreeMap::new(),
            unpinned: parent.map(|parent| parent.unpinned.clone()).unwrap_or_default(),
            hosts: parent.map(|parent| parent.hosts.clone()).unwrap_or_default(),
            proofs: Vec::new(),
            facts: BTreeMap::new(),
            rejected: false,
            published_at: None,
            serial: Some(self.serial.get()),
            earlier: None,
            commit: self.workspace.known_history().map(|history| history.head.clone()),
            experiment: self.options.experiment,
            source: self.workspace.source(),
            unrecorded: Unrecorded::default(),
        }
    }
}
