//! Package managers and other tools of the system, whose words are seldom the project's files.

use super::operands::{Meaning, meanings};
use crate::partial_text::{extension, has_gap, tidy};
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::fields::Field;
use crate::shell::flow::Flow;
use crate::shell::word_to_files::Intent;
use crate::word_list::WordList;

/// Programs whose plain operands are packages, users, services or settings, and never files.
pub fn takes_names(name: &str) -> bool {
    static NAMES: WordList = WordList::new(
        "apt apt-get apt-cache apt-mark aptitude add-apt-repository dpkg dpkg-query dpkg-reconfigure \
        dpkg-divert yum dnf microdnf tdnf zypper rpm apk pacman snap flatpak systemctl service rc-update \
        update-rc.d chkconfig journalctl useradd usermod userdel adduser deluser groupadd groupmod groupdel addgroup \
        gpasswd passwd chpasswd chsh id getent groups whoami uname arch hostname hostnamectl timedatectl date nproc \
        lsb_release locale locale-gen update-locale update-alternatives alternatives update-ca-certificates \
        update-initramfs update-grub ldconfig modprobe lsmod sysctl ufw iptables ip pidof ps free brew \
        clear gsettings ping reboot shutdown udevadm getconf yay paru nala apt-fast emerge equery xbps-install \
        xbps-query xbps-remove pkg pkg_add port opkg eopkg swupd rpm-ostree dnf5 rc-service invoke-rc.d sv loginctl \
        localectl launchctl defaults mas a2enmod a2dismod a2ensite a2dissite a2enconf phpenmod firewall-cmd \
        debconf-show man whereis dig host nslookup stty",
    );
    NAMES.contains(name)
}

/// Programs that ask or change where a path is and whose it is, and open nothing in it.
pub fn reads_metadata(name: &str) -> bool {
    static NAMES: WordList = WordList::new(
        "df du findmnt mountpoint namei lsattr chattr getfacl setfacl getcap setcap getfattr setfattr \
        xattr restorecon chcon matchpathcon lsof fuser sync pathchk pgrep pkill killall lsblk blkid quota umount fstrim",
    );
    NAMES.contains(name)
}

impl Tracer<'_> {
    pub(super) fn system_tool(&mut self, name: &str, arguments: &[Field]) -> Flow {
        let is_path = |text: &str| {
            let is_file = matches!(extension(text), "deb" | "rpm" | "apk" | "snap" | "conf" | "zst");
            // What starts with a plus is a format of `date`, and a star that the shell has left is a pattern.
            let is_text = text.starts_with('+') || (text.contains('*') && !is_file);
            (text.contains('/') || is_file) && !is_text
        };
        let has_paths = arguments.iter().any(|argument| argument.value.texts().any(is_path));
        let meanings = if has_paths { meanings(name, arguments, false) } else { Vec::new() };
        for (argument, meaning) in arguments.iter().zip(meanings) {
            let is_root = |text: &str| self.absolute(text).iter().any(|path| tidy(path) == self.mount);
            let paths = argument.value.filter(|text| is_path(text) && (name == "dpkg" || !is_root(text)));
            if let Some(paths) = paths.filter(|_| meaning != Meaning::Name) {
                self.operand(&paths);
            }
        }
        if name == "brew" {
            self.take_unasked(name, arguments);
        }
        self.opaque()
    }

    pub(super) fn metadata_tool(&mut self, arguments: &[Field]) -> Flow {
        for argument in arguments {
            let paths = argument.value.flat_map(|text| [text, text.rsplit('=').next().unwrap_or(text)]);
            if let Some(paths) = paths.filter(|path| !has_gap(path) && !path.starts_with('-')) {
                self.read_if_there(&paths, Intent::Operand, Extent::Presence, "looks at");
            }
        }
        self.opaque()
    }
}
