//! A fork whose first process is a shell script, and which lacks the agent's volume. The daemon cannot write in
//! `/dev`, so the guest's shell installs the program there. That first process runs the same tools with privileges.

use std::fs;

use bollard::container::LogOutput;
use futures_util::StreamExt;
use tmpl_backend::agent_client::silent;
use tmpl_backend::timeout::within;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::wait::LONGEST_WORK;
use tmpl_linux::agent_in_old_forks;
use tmpl_model::guest::Script;
use tokio::io::AsyncWriteExt;

use crate::docker::machine::Container;
use crate::docker::mounts::setuid_guard::HAND_BACK;

/// With a writable mount, every process of such a fork starts through this seccomp filter, from a read-only volume.
const NO_SETUID: &str = "/.tmpl/no-setuid";
/// Its last word is its exit code, which the daemon may learn only later.
const PREAMBLE: &str =
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin; trap 'echo $?' EXIT; eval \"$1\"";
/// Each folder is closed before anything goes into it. Then what the guest slipped in meanwhile is removed.
const INSTALL: &str = r#"set -e; owner=$2 parent=$3 mode=$4 folder=$3/$5 program=$3/$5/$6
chown "$owner" "$parent"; chmod "$mode" "$parent"
mkdir "$folder"; chown -h "$owner" "$folder"
[ "$(stat -c %u "$folder")" = "$owner" ]; [ ! -L "$folder" ]
chmod 700 "$folder"; rm -f "$program"
cat >"$program" && chown "$owner" "$program" && chmod 755 "$program" "$folder" && exit
rm -r "$folder"; exit 1"#;

/// From the program that `inspect` shows as a container's first.
pub fn lacks_agent(first: Option<&str>) -> bool {
    matches!(first, Some("/bin/sh" | NO_SETUID))
}

impl Container {
    /// The command that answers one request.
    pub(super) async fn install_agent(&self) -> Result<Vec<String>> {
        let fork = self.daemon.socket_folder(&self.id);
        fs::create_dir_all(&fork).context(|| format!("cannot make {}", fork.display()))?;
        // Podman's `/dev` is `noexec`. `/tmp` is a mount point too.
        let is_podman = self.daemon.engine.facts().await?.podman;
        let (parent, mode) = if is_podman { ("/tmp", "1777") } else { ("/dev", "755") };
        let path = agent_in_old_forks::once(&fork, parent, async |folder| {
            let (owner, (program, _)) = (agent_in_old_forks::OWNER.to_string(), self.daemon.agent().await?);
            let outcome = self
                .run_script(&[INSTALL, &owner, parent, mode, folder, agent_in_old_forks::NAME], program)
                .await?;
            outcome.map_err(agent_in_old_forks::refusal)
        });
        Ok(self.filtered(vec![path.await?, "serve".into()]))
    }

    /// Without the agent, which the script would kill, and which need not be there.
    pub(in crate::docker) async fn hand_back_without_agent(&self) -> Result<()> {
        let run = self.run_script(&[r#". "$2""#, HAND_BACK], &[]);
        self.daemon.while_alive(within(LONGEST_WORK, run, silent)).await?
    }

    fn filtered(&self, argv: Vec<String>) -> Vec<String> {
        let filter = self.writer.as_ref().filter(|writer| writer.guarded).map(|_| NO_SETUID.to_owned());
        filter.into_iter().chain(argv).collect()
    }

    /// `words` are a script and its arguments, from `$2` on. The outer error is the daemon's.
    async fn run_script(&self, words: &[&str], input: &[u8]) -> Result<Result<()>> {
        let argv = Script { name: "tmpl", text: PREAMBLE }.argv(words.iter().copied());
        let (mut output, mut stdin) = self.launch(self.filtered(argv)).await?;
        let (mut printed, mut agent_errors) = (String::new(), String::new());
        let listen = async {
            while let Some(Ok(frame)) = output.next().await {
                let text =
                    if matches!(frame, LogOutput::StdErr { .. }) { &mut agent_errors } else { &mut printed };
                if text.len() < 4096 {
                    *text += &frame.to_string();
                }
            }
        };
        let feed = async {
            // A script that no longer reads has ended, and says how.
            _ = stdin.write_all(input).await.and(stdin.shutdown().await);
            std::future::pending().await
        };
        tokio::select! {
            () = listen => {}
            () = feed => {}
        }
        // The runtime tells on stdout why there is no shell.
        let why = if agent_errors.is_empty() { printed.trim() } else { agent_errors.trim() };
        Ok(if printed == "0\n" {
            Ok(())
        } else {
            Err(Error::failed(format!("a command of tmpl's own failed: {why}")))
        })
    }
}
