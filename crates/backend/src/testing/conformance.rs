//! The traits' contract, as one story that every backend must pass: the one in memory, and the real ones. It starts
//! few machines, since a start may be slow. A breach panics.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tmpl_archive::{Entry, Kind, Reader};
use tmpl_base::digest::Digest;
use tmpl_base::error::Result;
use tmpl_model::project::Env;
use tmpl_model::receipt::{BuildHistory, BuildId, LayerNotes, Receipt, SnapshotId, time_after};

use crate::secret::Secrets;
use crate::{
    Backend, Change, Checkpoints, Command, Exit, ForkInfo, InputFolders, Machine, Origin, Purpose, Query,
    Remote, SaveOptions, Spec, Sweep,
};

const FOLDER: &str = "/opt/conformance";

struct Suite<'a> {
    backend: &'a Backend,
    /// The build that had the name at the start.
    first: Receipt,
}

/// `template` must have one build, which is published, has no checks, and has `true`, `false` and `echo`.
/// `registry` must have none.
pub async fn run(backend: &Backend, registry: Option<&dyn Remote>, template: &str) -> Result<()> {
    let nothing = backend.catalog.read("never-built", Query::default()).await?;
    assert!(
        nothing.builds.is_empty() && nothing.published.is_none(),
        "a template that was never built has builds"
    );
    let first = backend.catalog.read(template, Query::default()).await?.published().cloned();
    let suite = Suite { backend, first: first.expect("the template has a published build") };

    let mut second = suite.a_saved_disk_becomes_a_build().await?;
    suite.a_fork_has_the_builds_files_and_a_proof_is_kept(&mut second).await?;
    if let Some(registry) = registry {
        suite.a_registry_is_a_catalog(registry, &second).await?;
    }
    suite.a_name_moves_and_its_build_is_spared(&second).await?;
    suite.a_forgotten_build_takes_nothing_that_is_needed(&second).await?;
    suite.a_detached_fork_is_found_until_it_is_discarded().await
}

impl Suite<'_> {
    async fn record(&self) -> Result<BuildHistory> {
        self.backend.catalog.read(&self.first.template, Query::default()).await
    }

    /// As the catalog has it now.
    async fn stored(&self, receipt: &Receipt) -> Result<Receipt> {
        Ok(self.record().await?.build(&receipt.build).expect("the build is listed").clone())
    }

    fn spec(&self, purpose: Purpose) -> Spec {
        Spec::new(&self.first.template, purpose, self.first.size)
    }

    async fn start(&self, snapshot: &SnapshotId, purpose: Purpose) -> Result<Box<dyn Machine>> {
        self.backend.runtime.start(Origin::Snapshot(snapshot), &self.spec(purpose)).await
    }

    async fn a_saved_disk_becomes_a_build(&self) -> Result<Receipt> {
        let Self { backend, first } = self;
        let machine = self.start(&first.snapshot, Purpose::Build).await?;
        assert_eq!(exec(&*machine, "true").await?, (Exit::Code(0), String::new()));
        assert_eq!(exec(&*machine, "false").await?, (Exit::Code(1), String::new()));
        assert_eq!(exec(&*machine, "echo two words").await?, (Exit::Code(0), "two words\n".into()));
        assert!(read(&*machine, "note").await.is_err(), "a file that is not there was read");
        machine.put(FOLDER, tar_with("note", "kept")).await?;
        assert_eq!(read(&*machine, "note").await?, "kept");
        if let Some(machine) = machine.abilities().many_steps {
            machine.settle().await?;
        }

        let (key, notes) =
            (Digest::of(BuildId::new()?.as_str()), LayerNotes { seconds: 1.5, ..LayerNotes::default() });
        let serial = Some(self.record().await?.next_serial());
        let draft = Receipt {
            build: BuildId::new()?,
            fingerprint: key,
            created: Timestamp::now(),
            serial,
            ..first.lasting()
        };
        let how = SaveOptions {
            key: Some(key),
            notes: &notes,
            secrets: &Secrets::default(),
            inputs: InputFolders::default(),
            timeout: Duration::from_secs(600),
            receipt: Some(&draft),
            checks: &[],
        };
        let second = Receipt { snapshot: machine.save_disk(how).await?, ..draft };

        let found = backend.snapshots.lookup(Some(&first.snapshot), &key).await?;
        let expected = (backend.capabilities.checkpoints == Checkpoints::EveryStep)
            .then(|| (second.snapshot.clone(), 1.5));
        assert_eq!(found.map(|layer| (layer.snapshot, layer.notes.seconds)), expected);
        assert!(backend.snapshots.lookup(None, &key).await?.is_none(), "a layer was found on another parent");
        let other = backend.snapshots.lookup(Some(&first.snapshot), &Digest::of("another key")).await?;
        assert!(other.is_none(), "a layer was found under another key");

        backend.catalog.store(&second, Change::Added).await?;
        let record = self.record().await?;
        assert_eq!(Vec::from_iter(record.builds.iter().map(|it| &it.build)), [&second.build, &first.build]);
        assert_eq!(record.published.as_ref(), Some(&first.build), "storing a receipt moved the name");
        assert!(!record.builds[0].proved());
        Ok(second)
    }

    async fn a_fork_has_the_builds_files_and_a_proof_is_kept(&self, second: &mut Receipt) -> Result<()> {
        let machine = self.start(&second.snapshot, Purpose::Check).await?;
        assert_eq!(read(&*machine, "note").await?, "kept");
        machine.put(FOLDER, tar_with("note", "changed in a fork")).await?;
        machine.discard().await?;

        second.proofs.clone_from(&self.first.proofs);
        self.backend.catalog.store(second, Change::Checked).await?;
        assert!(self.stored(second).await?.proved());
        Ok(())
    }

    async fn a_registry_is_a_catalog(&self, registry: &dyn Remote, second: &Receipt) -> Result<()> {
        let (first, template) = (&self.first, &second.template);
        let ids =
            |record: BuildHistory| Vec::from_iter(record.builds.into_iter().map(|receipt| receipt.build));
        for change in [Change::Checked, Change::RolledBack] {
            registry.store(second, change).await?;
        }
        assert_eq!(ids(registry.read(template, Query::build(second.build.as_str())).await?), []);

        registry.store(second, Change::Added).await?;
        let found = registry.read(template, Query::fingerprint(second.fingerprint)).await?;
        assert!(found.published.is_none() && found.builds[0].proved() && !found.builds[0].is_here());
        assert_eq!(ids(found), std::slice::from_ref(&second.build));
        assert!(registry.reference(&second.build).is_some());

        let named = Receipt {
            published_at: Some(time_after(Timestamp::now(), first.published_at)),
            ..second.clone()
        };
        registry.publish(first).await?;
        registry.publish(&named).await?;
        registry.store(&Receipt { rejected: true, ..named }, Change::RolledBack).await?;
        let record = registry.read(template, Query::default()).await?;
        assert!(record.published().is_some_and(|it| it.build == second.build && it.rejected));
        assert_eq!(Vec::from_iter(record.earlier().into_iter().map(|it| &it.build)), [&first.build]);

        let machine = self.start(&registry.pull(&record.builds[0]).await?, Purpose::Fork).await?;
        assert_eq!(read(&*machine, "note").await?, "kept");
        machine.discard().await
    }

    async fn a_name_moves_and_its_build_is_spared(&self, second: &Receipt) -> Result<()> {
        let catalog = &self.backend.catalog;
        let read_before = self.stored(second).await?;
        self.publish(second).await?;
        catalog.forget(&read_before).await?;
        let record = self.record().await?;
        assert_eq!(record.published().map(|it| &it.build), Some(&second.build));
        assert_eq!(Vec::from_iter(record.earlier().into_iter().map(|it| &it.build)), [&self.first.build]);

        catalog.store(&Receipt { rejected: true, ..self.stored(second).await? }, Change::RolledBack).await?;
        self.publish(&self.first).await?;
        assert_eq!(self.record().await?.published.as_ref(), Some(&self.first.build));
        assert!(self.stored(second).await?.rejected);
        Ok(())
    }

    async fn publish(&self, receipt: &Receipt) -> Result<()> {
        let record = self.record().await?;
        let published_at =
            Some(time_after(Timestamp::now(), record.builds.iter().filter_map(|it| it.published_at)));
        let earlier = Some(record.succession_for(&receipt.build));
        self.backend.catalog.publish(&Receipt { published_at, earlier, ..self.stored(receipt).await? }).await
    }

    async fn a_forgotten_build_takes_nothing_that_is_needed(&self, second: &Receipt) -> Result<()> {
        let second = self.stored(second).await?;
        self.backend.catalog.forget(&second).await?;
        self.backend.catalog.forget(&second).await?;
        self.backend.snapshots.collect(false).await?;
        let record = self.record().await?;
        assert_eq!(Vec::from_iter(record.builds.iter().map(|it| &it.build)), [&self.first.build]);
        assert!(record.published().is_some());
        Ok(())
    }

    async fn a_detached_fork_is_found_until_it_is_discarded(&self) -> Result<()> {
        let (runtime, Receipt { template, build, size, snapshot, .. }) =
            (&self.backend.runtime, self.first.clone());
        let (created, user, cwd, env) = (Timestamp::now(), None, None, Env::new());
        let expires = created + SignedDuration::from_mins(10);
        let info = ForkInfo {
            template,
            build: Some(build),
            size,
            created,
            expires,
            user,
            cwd,
            env,
            confined: true,
            allow: None,
        };
        let spec = Spec { fork_info: Some(info.clone()), ..self.spec(Purpose::Fork) };
        let machine = runtime.start(Origin::Snapshot(&snapshot), &spec).await?;
        assert!(read(&*machine, "note").await.is_err(), "a build has a file of one that stood on it");
        machine.put(FOLDER, tar_with("note", "in this fork")).await?;
        let id = machine.detach().await?;

        runtime.sweep(Sweep::Now).await?;
        let listed = runtime.forks(&|_| true).await?;
        assert_eq!(Vec::from_iter(listed.iter().map(|(id, fork)| (id, &fork.build))), [(&id, &info.build)]);
        assert!(runtime.forks(&|other| other != id).await?.is_empty());
        assert_eq!(runtime.fork(&id).await?.map(|fork| fork.template), Some(info.template));
        for other in [&id[..id.len() - 1], "../x", ""] {
            assert!(runtime.fork(other).await?.is_none(), "`{other}` is taken for a fork's id");
        }
        drop(runtime.attach(&id).await?);
        let machine = runtime.attach(&id).await?;
        assert_eq!(read(&*machine, "note").await?, "in this fork");
        machine.discard().await?;
        assert!(runtime.fork(&id).await?.is_none(), "a fork that was discarded is found");
        Ok(())
    }
}

async fn exec(machine: &dyn Machine, words: &str) -> Result<(Exit, String)> {
    machine.capture(&Command::internal(words.split(' ').map(String::from).collect())).await
}

async fn read(machine: &dyn Machine, name: &str) -> Result<String> {
    let mut file = tempfile::tempfile().unwrap();
    machine.get(&format!("{FOLDER}/{name}"), file.try_clone().unwrap(), 1 << 20).await?;
    file.rewind().unwrap();
    let mut tar = Reader::new(BufReader::new(file));
    assert_eq!(tar.next_entry().unwrap().map(|entry| entry.name), Some(name.into()));
    Ok(io::read_to_string(tar).unwrap())
}

/// A plain tar with one file, rewound.
pub fn tar_with(name: &str, text: &str) -> File {
    let mut tar = tar::Builder::new(tempfile::tempfile().unwrap());
    Entry::plain(name.into(), Kind::file(text.len() as u64), 0o644)
        .append(&mut tar, text.as_bytes())
        .unwrap();
    let mut file = tar.into_inner().unwrap();
    file.rewind().unwrap();
    file
}
