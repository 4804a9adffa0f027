//! Programs with no model. They may read whatever their words, their input or their environment name.

use std::collections::HashSet;
use std::sync::LazyLock;

use crate::input_collector::DECLARE;
use crate::languages::c;
use crate::partial_text::{GAPS, extension, has_gap, is_dotted, joined, known_start, shown};
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::fields::Field;
use crate::shell::flow::Flow;
use crate::shell::state::Stream;
use crate::shell::value::Value;
use crate::shell::word_to_files::{Intent, Target};
use crate::tree::Entry;

/// Programs whose plain operands are packages, users, services or settings, and never files.
pub fn takes_names(name: &str) -> bool {
    const NAMES: &str = "apt apt-get apt-cache apt-mark aptitude add-apt-repository dpkg dpkg-query dpkg-reconfigure \
        dpkg-divert yum dnf microdnf tdnf zypper rpm apk pacman snap flatpak brew systemctl service rc-update \
        update-rc.d chkconfig journalctl useradd usermod userdel adduser deluser groupadd groupmod groupdel addgroup \
        gpasswd passwd chpasswd chsh id getent groups whoami uname arch hostname hostnamectl timedatectl date nproc \
        lsb_release locale locale-gen update-locale update-alternatives alternatives update-ca-certificates \
        update-initramfs update-grub ldconfig modprobe lsmod sysctl ufw iptables ip pgrep pkill killall pidof ps free \
        sync clear gsettings ping reboot shutdown udevadm getconf df";
    static SET: LazyLock<HashSet<&str>> = LazyLock::new(|| NAMES.split(' ').collect());
    SET.contains(name)
}

impl Tracer<'_> {
    /// Takes what a word names in the project, whole or in part, and returns it.
    pub fn operand(&mut self, word: &Value) -> Vec<Target> {
        let mut targets = Vec::new();
        let in_project = self.state.cwd.texts().any(|cwd| self.inside(cwd).is_some());
        for text in word.texts() {
            self.collector.mention_variables(text.as_bytes());
            let before = targets.len();
            if !text.starts_with('-') && (in_project || text.contains('/') || self.guest.holds_code) {
                targets.extend(self.whole_operand(text, !text.contains(GAPS) || text.contains('/')));
            }
            if self.names_project(text) && (targets.len() == before || text.matches(self.mount).count() > 1) {
                targets.extend(self.take_mentions(&text.into(), "reads"));
                for path in
                    self.mentioned(&text.into()).into_iter().filter(|path| !has_gap(path) && path != text)
                {
                    if self.inside(&path).is_some_and(|relative| self.collector.probe(&relative).is_none()) {
                        self.create(&path.into());
                    }
                }
            }
            let attached = text
                .strip_prefix('@')
                .or_else(|| text.get(2..).filter(|_| text.starts_with('-') && !text.starts_with("--")));
            let assigned = text.split_once('=').map(|(_, value)| value.trim_start_matches('@'));
            let is_relative =
                |part: &&str| !part.is_empty() && !part.starts_with(['/', '-']) && !part.contains(GAPS);
            for part in assigned.into_iter().chain(attached).filter(|_| in_project).filter(is_relative) {
                targets.extend(
                    self.whole_operand(part, part.contains('/') || (text.starts_with("--") && part != ".")),
                );
            }
        }
        targets
    }

    fn whole_operand(&mut self, text: &str, folders_too: bool) -> Vec<Target> {
        let mut lookup = self.find(&text.into(), Intent::Operand);
        lookup.targets.retain(|target| folders_too || target.found.entry != Some(Entry::Folder));
        lookup.targets.iter().for_each(|target| self.take_target(target, Extent::Contents, "reads"));
        for written in &lookup.texts {
            self.take_mentions(written, "reads");
        }
        self.note_edit(&text.into());
        // A path at which there is nothing yet may be where the program writes.
        if text.starts_with('/') && !lookup.missing.is_empty() {
            self.report_other_case(&lookup);
            self.create(&text.into());
        } else if !lookup.missing.is_empty() && text.contains(['.', '/']) && !has_gap(text) {
            self.change(&text.into(), |change| change.made = true);
        }
        lookup.targets
    }

    pub(super) fn system_tool(&mut self, arguments: &[Field]) -> Flow {
        let is_path = |text: &str| {
            let is_file = matches!(extension(text), "deb" | "rpm" | "apk" | "snap" | "conf" | "zst");
            // What starts with a plus is a format of `date`.
            (text.contains('/') || is_file) && !text.starts_with('+')
        };
        for paths in arguments.iter().filter_map(|argument| argument.value.filter(is_path)) {
            self.operand(&paths);
        }
        self.opaque()
    }

    pub fn unknown_program(&mut self, name: &str, arguments: &[Field]) -> Flow {
        if name.starts_with(GAPS) && arguments.iter().any(|argument| argument.value.texts().any(c::is_source))
        {
            return self.compile(arguments);
        }
        for (index, argument) in arguments.iter().enumerate() {
            for target in self.operand(&argument.value) {
                self.handed_to_unknown(&target, &arguments[index + 1..]);
            }
        }
        self.hand_over(name)
    }

    /// The program may be a wrapper or a compiler, so code that it is given is followed in case it is run.
    fn handed_to_unknown(&mut self, target: &Target, later: &[Field]) {
        match target.found.entry {
            Some(Entry::Folder) => self.fill(&joined(self.mount, target.found.path.as_str()).into()),
            _ if c::is_source(target.found.path.as_str()) => {
                c::follow_quietly(&mut self.collector, vec![target.found.path.to_string()])
            }
            _ => {
                self.collector.mention_variables_in(&target.found.path);
                if self.evident_language(target).is_some() {
                    self.perhaps(|tracer| {
                        tracer.following(target, |tracer| tracer.execute_in_case(target, later))
                    });
                }
            }
        }
    }

    /// What any program that is not understood gets beside its words: input, environment and folder.
    pub fn hand_over(&mut self, program: &str) -> Flow {
        if let Some(stream @ Stream::Text { .. }) = self.state.inputs.get(&0).cloned() {
            let input = self.stream_text(&stream);
            input.texts().for_each(|text| self.collector.mention_variables(text.as_bytes()));
            self.take_mentions(&input, "reads");
        }
        self.spend(self.exports.len() / 4);
        for (name, site) in self.exports.clone() {
            let exported = self.state.variable(&name).filter(|variable| variable.exported.possible());
            let Some(value) = exported.map(|variable| variable.data.scalar()) else { continue };
            let relative =
                value.texts().filter(|text| is_dotted(text)).flat_map(|text| self.absolute(text)).collect();
            for path in [relative, self.mentioned(&value)].concat() {
                let known = if has_gap(&path) {
                    known_start(&path).rsplit_once('/').unwrap_or_default().0
                } else {
                    &path
                };
                let Some(found) = self.inside(known).and_then(|relative| self.collector.probe(&relative))
                else {
                    continue;
                };
                let is_prefix =
                    (&site.file, site.line) == (&self.collector.site.file, self.collector.site.line);
                let is_file = found.entry != Some(Entry::Folder);
                if site.muted || self.collector.is_quiet() {
                } else if is_file && self.collector.is_private(&found.path) {
                    // A variable is the usual way to name a key, and a guess would not take it.
                    self.collector.take_whole(&found, "is handed");
                } else if is_file || (is_prefix && !found.path.is_root() && !site.settled) {
                    let because = format!("`{name}` names it in the environment of `{}`", shown(program));
                    self.collector.guessing(found.path.as_str(), &because, |collector| {
                        collector.take_whole(&found, "is handed")
                    });
                } else if !site.settled && !self.collector.site.settled {
                    self.handed_over
                        .entry((name.clone(), found.path))
                        .or_insert_with(|| (site.clone(), shown(program)));
                }
            }
        }
        for cwd in self.state.cwd.clone().texts().filter(|cwd| self.inside(cwd).is_some()).collect::<Vec<_>>()
        {
            self.guest.change(cwd, |change| change.visited = true);
        }
        self.opaque()
    }

    /// Taking every exported folder would take the whole project, so each one that is not taken is named.
    pub fn warn_of_handed_over_folders(&mut self) {
        for ((name, folder), (site, program)) in std::mem::take(&mut self.handed_over) {
            if !self.collector.has_whole(&folder) {
                self.collector.site = site;
                let folder = if folder.is_root() {
                    "the project's root".into()
                } else {
                    format!("the folder `{folder}`")
                };
                let message = format!(
                    "`{name}` exports {folder} to `{program}`, and what that reads there cannot be told"
                );
                self.collector.unsure(message, DECLARE);
            }
        }
    }
}
