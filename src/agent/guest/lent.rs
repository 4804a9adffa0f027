//! The files that Docker mounts over a container's own.

use std::fs;
use std::io;
use std::path::Path;

use crate::agent::container::{COPIES, LENT, LENT_NAMES, Setup};

/// Puts the image's copies in their place, and notes what a step begins with.
pub fn furnish(setup: &Setup) -> io::Result<()> {
    if setup.is_step {
        fs::create_dir(LENT)?;
    }
    for name in LENT_NAMES {
        let (lent, copy) = (Path::new("/etc").join(name), Path::new("/").join(COPIES).join(name));
        if copy.is_file() && !setup.read_only && (name != "resolv.conf" || !setup.has_network) {
            let own = if name == "hosts" { own_address(&fs::read(&lent)?) } else { Vec::new() };
            fs::write(&lent, [own, fs::read(copy)?].concat())?;
        }
        if setup.is_step && lent.is_file() {
            fs::write(Path::new(LENT).join(name), fs::read(lent)?)?;
        }
    }
    Ok(())
}

/// The lines that name the container itself, whose address is another each time.
fn own_address(hosts: &[u8]) -> Vec<u8> {
    let is_own = |line: &&[u8]| line.split(u8::is_ascii_whitespace).skip(1).any(|name| name == b"tmpl");
    hosts.split(|&byte| byte == b'\n').filter(is_own).flat_map(|line| [line, b"\n"].concat()).collect()
}
