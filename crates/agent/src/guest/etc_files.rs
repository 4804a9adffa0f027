//! The files that Docker mounts over a container's own.

use std::path::Path;
use std::{fs, io};

use crate::container_protocol::{COPIES, LENT, LENT_NAMES, Setup};
use crate::gateway_protocol::resolv_conf;

/// Puts the image's copies in their place, and notes what a step begins with.
pub fn furnish(setup: &Setup, is_intercepted: bool) -> io::Result<()> {
    if setup.is_step {
        fs::create_dir(LENT)?;
    }
    for name in LENT_NAMES {
        let (lent, copy) = (Path::new("/etc").join(name), Path::new("/").join(COPIES).join(name));
        if copy.is_file() && !setup.read_only && (name != "resolv.conf" || !setup.has_network) {
            let own = if name == "hosts" { lines(&fs::read(&lent)?, true) } else { Vec::new() };
            fs::write(&lent, [own, fs::read(copy)?].concat())?;
        }
        if is_intercepted && name == "resolv.conf" && !setup.read_only {
            fs::write(&lent, resolv_conf())?;
        }
        if setup.is_step && lent.is_file() {
            fs::write(Path::new(LENT).join(name), fs::read(lent)?)?;
        }
    }
    Ok(())
}

/// Copies what a step has changed into its layer. Returns whether that is the network's resolver, which is not kept.
pub fn keep_changes(has_network: bool) -> io::Result<bool> {
    let (copies, mut has_changed_resolver) = (Path::new("/").join(COPIES), false);
    for name in LENT_NAMES.into_iter().filter(|name| Path::new(LENT).join(name).is_file()) {
        let text = fs::read(Path::new("/etc").join(name))?;
        if text == fs::read(Path::new(LENT).join(name))? {
            continue;
        } else if name == "resolv.conf" && has_network {
            has_changed_resolver = true;
            continue;
        }
        fs::create_dir_all(&copies)?;
        fs::write(copies.join(name), if name == "hosts" { lines(&text, false) } else { text })?;
    }
    Ok(has_changed_resolver)
}

/// Those that name the container itself, whose address is another each time, or else all the others.
fn lines(hosts: &[u8], own: bool) -> Vec<u8> {
    let is_own = |line: &[u8]| line.split(u8::is_ascii_whitespace).skip(1).any(|name| name == b"tmpl");
    let wanted = hosts.split_inclusive(|&byte| byte == b'\n').filter(|line| is_own(line) == own);
    let mut text: Vec<_> = wanted.flatten().copied().collect();
    // The image's lines follow the container's.
    text.extend(text.last().filter(|&&last| own && last != b'\n').map(|_| b'\n'));
    text
}
