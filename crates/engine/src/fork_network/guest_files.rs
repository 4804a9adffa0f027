//! Puts the host's certificates and apt's settings in a fork. No fork's disk becomes a build, so they are not taken back.

use std::path::Path;

use tmpl_agent::gateway_protocol::SYSTEM_BUNDLES;
use tmpl_backend::{Command, Exit, Machine, Spec};
use tmpl_base::error::{Context, Error, Result};
use tmpl_fetch::gateway::apt_proxy_url;
use tmpl_model::guest::{LEND, LENT, LENT_ENV, STAGE};
use tmpl_model::project::Env;

use super::ForkNetwork;
use crate::Workspace;
use crate::certificates::VARIABLES;
use crate::staging_tar::StagingTar;

impl ForkNetwork {
    /// A variable that the template sets itself stands.
    pub fn name_in(&self, env: &mut Env) {
        self.certificates.name_at(LENT, env);
    }

    /// `env` is that of `start`.
    pub async fn lend(
        &self,
        workspace: &Workspace,
        machine: &dyn Machine,
        spec: &Spec,
        env: &Env,
    ) -> Result<()> {
        if !spec.holds_start {
            return Ok(());
        }
        let doing = || "cannot pack the fork's network settings";
        let mut files = StagingTar::at(workspace.home().spool()?, workspace.now().as_second().unsigned_abs());
        self.certificates.ship(&mut files)?;
        let apt = self.reach.as_ref().and_then(|reach| reach.apt.as_ref());
        if let Some(pin) = apt {
            let proxy = workspace.archives().proxy(pin, workspace.context.arch)?;
            for (name, mode, text) in proxy.guest_files(&apt_proxy_url()) {
                // A step's place for them is cleared by `check --fork`.
                files
                    .text(name, mode, &text.replace(&format!("{STAGE}/"), &format!("{LENT}/")))
                    .context(doing)?;
            }
        }
        let ours =
            env.iter().filter(|(name, value)| VARIABLES.contains(&name.as_str()) && value.starts_with(LENT));
        let lines: String = ours.map(|(name, value)| format!("{name}={value}\n")).collect();
        files.text(LENT_ENV, 0o644, &lines).context(doing)?;
        machine.put(LENT, files.finish().context(doing)?).await?;

        let mounts = spec.sandbox.mounts.iter().map(|mount| Path::new(&mount.target));
        let kept: Vec<_> = mounts.chain(spec.sandbox.caches.iter().map(|it| Path::new(&it.path))).collect();
        // What the user has mounted outlasts the fork, and must not be written.
        let is_own = |path: &&str| !kept.iter().any(|kept| Path::new(path).starts_with(kept));
        let settings = ["/etc/apt/apt.conf.d", "/etc/sudoers.d", "/etc/profile.d"].into_iter().filter(is_own);
        if apt.is_some() && !is_own(&"/etc/apt/apt.conf.d") {
            return Err(Error::usage("`--apt-mirror` must write in /etc/apt/apt.conf.d, which is mounted")
                .hint("mount single files there, or leave out the flag"));
        }
        if spec.sandbox.read_only || (apt.is_none() && self.certificates.text().is_none()) {
            return Ok(());
        }
        let places = settings.chain(SYSTEM_BUNDLES.into_iter().filter(is_own));
        let argv = LEND.argv([LENT, &VARIABLES.join(" ")].into_iter().chain(places));
        match machine.capture(&Command::internal(argv)).await? {
            (Exit::Code(0), _) => Ok(()),
            // An image with no shell has neither sudo nor logins.
            (Exit::Code(127), _) if apt.is_none() => Ok(()),
            (_, printed) => {
                Err(Error::failed("cannot write the fork's network settings").detail(printed.trim()))
            }
        }
    }
}
