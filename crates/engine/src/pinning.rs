//! Runs a pinned step behind the gateway, and brings its template's lock up to date with what it fetched.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;

use tmpl_backend::Machine;
use tmpl_backend::timeout::within;
use tmpl_base::error::{Context, Error, Kind, Result, with_cleanup};
use tmpl_base::target::BackendKind;
use tmpl_base::ui::count;
use tmpl_fetch::apt::Proxy;
use tmpl_fetch::gateway::{Gateway, Report, Settings};
use tmpl_model::fetches::{self, FetchSlot, Fetches};
use tmpl_model::plan::{Job, Work};
use tmpl_model::project::Env;
use tmpl_model::reads::TemplateLock;
use tmpl_model::receipt::{LayerNotes, Receipt};
use tmpl_trace::tree::Role;

use crate::Run;
use crate::gateway_trust;
use crate::job::PreparedJob;

const MAX_NOTES: usize = 20;
/// Of the inputs in which the gateway looks for the values of an address, scripts first.
const MAX_SEARCHED_FILES: usize = 100;
const MAX_SEARCHED_BYTES: u64 = 128 << 10;

/// What the steps that have got their layers in this pass have fetched, where that is not what the lock has.
pub(super) type Recorded = RefCell<BTreeMap<FetchSlot, Fetches>>;

impl Run<'_> {
    /// `work` runs the job with the variables that it is given. What a pinned one fetched is left in `prepared`.
    pub(super) async fn behind_gateway<T>(
        &self,
        machine: &dyn Machine,
        prepared: &PreparedJob<'_>,
        apt: Option<&Proxy>,
        mut env: Env,
        work: impl AsyncFnOnce(Env) -> Result<T>,
    ) -> Result<T> {
        let Some(slot) = &prepared.job.fetch_slot else { return work(env).await };
        let (job, authority) = (prepared.job, self.workspace.authority()?);
        let trust = prepared.last_resorts.trust(
            job,
            &mut env,
            authority.der.clone(),
            self.recorded_indexes(job).settings(),
        );
        let gateway =
            Gateway::new(self.workspace.downloads(), authority, apt, self.gateway_settings(prepared, slot)?);
        let (link, ()) = tokio::join!(self.link(machine, &gateway, trust), gateway.prepare());
        let mut link = link?;
        gateway_trust::name_bundle(&mut env, link.bundle());
        let ended = tokio::select! {
            biased;
            breach = gateway.breach() => Err(breach),
            ended = work(env) => link.catch_up(ended).await.map_err(|error| match error.kind() {
                Kind::Failed => gateway.explain(error),
                _ => error,
            }),
            Err(lost) = link.carry(&gateway) => Err(lost),
        };
        if let Err(error) = &ended
            && gateway.was_distrusted()
        {
            prepared.last_resorts.learn(error);
        }
        let value = match ended {
            Ok(value) => value,
            // Its disk may be kept, or have the next try.
            Err(error)
                if (error.is_verdict() && self.options.keep_failed)
                    || (error.kind() == Kind::Failed && self.shares_machine()) =>
            {
                return with_cleanup(Err(error), link.close().await);
            }
            Err(error) => return Err(error),
        };
        let late = |limit| {
            Error::failed(format!("a download that the step hung up on did not end within {limit}"))
                .hint("a body is recorded whole; raise the step's `timeout`, or give it `network = true`")
        };
        let (report, ()) = tokio::try_join!(within(job.timeout, gateway.finish(), late), link.close())?;
        prepared.fetched.replace(Some(report));
        Ok(value)
    }

    fn gateway_settings(&self, prepared: &PreparedJob, slot: &FetchSlot) -> Result<Settings> {
        let (job, plan, anew) = (prepared.job, self.plan, self.options.record_anew);
        Ok(Settings {
            step: format!("step `{}` of {}", job.name(), plan.name),
            template: plan.name.clone(),
            locked: if anew { Fetches::new() } else { job.fetches.clone() },
            inheritable: if anew {
                Fetches::new()
            } else {
                plan.lock.inheritable_fetches(slot, &plan.pinned_steps)
            },
            substitutes: self.workspace.downloads().substitutes(&job.fetches)?,
            may_record: !self.options.locked,
            is_offline: self.workspace.is_offline(),
            hosts: job.hosts.clone(),
            ban: self.confinement(job),
            mirrors: self.workspace.project.settings.mirrors.clone(),
            secrets: prepared.secrets.clone(),
            committed_text: self.committed_text(job).context(|| "cannot read the step's inputs")?,
            authorities: prepared.certificates.text().map(str::to_owned),
        })
    }

    /// The project may rely on its Docker network to say where steps go, and the gateway fetches from the host.
    fn confinement(&self, job: &Job) -> Option<Error> {
        let is_on_docker = self.plan.target.backend == BackendKind::Docker;
        let network = self.workspace.project.settings.docker.network.as_ref()?;
        (is_on_docker && job.hosts.is_none()).then(|| {
            Error::usage(format!(
                "step `{}` is pinned, and would fetch past the Docker network `{network}`",
                job.name()
            ))
            .hint("say where it may go with `hosts`, or put it on that network with `network = true`")
        })
    }

    fn committed_text(&self, job: &Job) -> io::Result<Vec<Arc<[u8]>>> {
        let (inline, args) = match &job.work {
            Work::Inline { text, args } => (Some(text), &args[..]),
            Work::Scripts { args, .. } => (None, &args[..]),
            _ => (None, &[][..]),
        };
        let values = inline.into_iter().chain(args).chain(job.env.values());
        let mut texts: Vec<_> = values.map(|text| Arc::from(text.as_bytes())).collect();
        let mut files: Vec<_> =
            job.input_set.files().filter(|(_, it)| it.size <= MAX_SEARCHED_BYTES).collect();
        files.sort_by_key(|(path, _)| {
            job.trace.inputs.get(*path).is_none_or(|input| input.role == Role::Data)
        });
        for (_, content) in files.into_iter().take(MAX_SEARCHED_FILES) {
            let mut bytes = Vec::new();
            self.frozen_inputs.open(content)?.read_to_end(&mut bytes)?;
            texts.push(bytes.into());
        }
        Ok(texts)
    }

    /// Puts what step `number` has fetched in its build's manifest, so that its layer and the build are found under the
    /// lock that is about to be written.
    pub(super) fn note_fetched(
        &self,
        prepared: &PreparedJob,
        number: usize,
        draft: &mut Receipt,
        notes: &mut LayerNotes,
    ) {
        let (job, ui) = (prepared.job, self.workspace.ui());
        let Some((slot, report)) = job.fetch_slot.as_ref().zip(prepared.fetched.take()) else { return };
        let Report { mut fetches, recorded, hosts, changed_indexes, refusals } = report;
        let label = format!("{}: step `{}`", self.plan.name, job.name());
        for refusal in refusals {
            ui.warn(prepared.secrets.mask(&format!("{label} went on after the gateway's \"{refusal}\"")));
        }
        for (position, key) in recorded.iter().enumerate().filter(|_| !self.options.record_anew) {
            let line = format!("{label} recorded {}", key.shown());
            if position < MAX_NOTES { ui.note(line) } else { ui.detail(line) }
        }
        if recorded.len() > MAX_NOTES && !self.options.record_anew && !ui.verbose() {
            ui.note(format!("{label} recorded {} more", recorded.len() - MAX_NOTES));
        }
        if let Some(first) = changed_indexes.first() {
            let indexes = match changed_indexes.len() - 1 {
                0 => first.clone(),
                others => format!("{first} and {}", count(others, "other")),
            };
            ui.note(format!("{label} was given today's {indexes}, and its files were held to the lock"));
            notes.unpinned.insert(format!(
                "the changed index {indexes}, in step `{}` of {}",
                job.name(),
                job.template
            ));
        }
        notes.hosts.extend(hosts);
        // What it found in a cache this time, it must fetch on another machine.
        if !job.caches.is_empty() && !self.options.record_anew {
            fetches = job.fetches.clone().into_iter().chain(fetches).collect();
        }
        if !self.options.locked && fetches != job.fetches {
            fetches::describe(&fetches, &mut draft.manifest.steps[number - 1]);
            draft.fingerprint = draft.manifest.fingerprint();
            self.recorded.borrow_mut().insert(slot.clone(), fetches);
        }
    }

    /// Returns whether that has changed the lock. `is_done` if every step has ended well.
    pub(super) fn record_fetches(&self, is_done: bool) -> Result<bool> {
        let (workspace, plan, recorded) = (self.workspace, self.plan, self.recorded.take());
        if self.options.locked || (recorded.is_empty() && plan.lock.all_fetches().next().is_none()) {
            return Ok(false);
        }
        let lock = TemplateLock::read(&workspace.project, &workspace.tree, &plan.name)?;
        lock.record_fetches(&workspace.project, plan, recorded, is_done)
    }
}
