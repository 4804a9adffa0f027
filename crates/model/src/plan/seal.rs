//! The last step of every template, and the project files that it bakes in for `start` and `ready`.

use tmpl_base::error::Result;
use tmpl_trace::{Start, Trace};

use super::fork::reads_project;
use super::job::Scope;
use super::{Fork, InputSet, Job, Work};
use crate::guest;
use crate::project::{Env, Hook, Process, Template};

impl Scope<'_> {
    pub fn seal(&self, lineage: &[&Template], fork: &Fork, base_env: &Env) -> Result<Job> {
        let plain = Process::plain(guest::INTERNAL_TIMEOUT);
        let mut job = self.job(self.template.place(), &plain)?;
        job.section.name = "seal".into();
        job.section.uses(&[guest::SEAL, guest::BOOT, guest::ENTER]);
        fork.describe(base_env, &mut job.section);
        job.env = base_env.clone();

        // An ancestor's are traced anew, since this template's variables may lead them to other files.
        let mut baked = Trace::default();
        let hooks =
            lineage.iter().flat_map(|template| template.fork.start.iter().chain(&template.fork.ready));
        for hook in hooks.filter(|hook| reads_project(&hook.text)) {
            baked.merge(self.trace_hook(hook, fork).map_err(|error| error.at(&hook.place))?);
        }
        job.work = Work::Seal(InputSet::of(self.tree, &baked)?);
        if let Some(path) = fork.compose.clone() {
            self.trace(&mut job, Start::Data { path }, &plain)?;
        }
        job.trace.merge(baked);
        job.input_set = InputSet::of(self.tree, &job.trace)?;
        job.input_set.describe(&mut job.section);
        Ok(job)
    }

    fn trace_hook(&self, Hook { place, text, script, process }: &Hook, fork: &Fork) -> Result<Trace> {
        let mut job = self.job(place, process)?;
        (job.env, job.mount) = (fork.env.clone(), fork.inputs_folder());
        job.env.insert("TMPL_SRC".into(), job.mount.clone());
        // Like a secret, it has a value that only a fork knows.
        job.secrets.push("TMPL_SIZE".into());
        let start = match script.clone() {
            Some(path) => Start::Script { path, args: process.args.clone() },
            None => Start::Inline { text: text.clone(), args: Vec::new() },
        };
        self.trace(&mut job, start, process).map(|()| job.trace)
    }
}
