//! A small ext4 file system on a loop device, which can be filled up or lose its power.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Output;

pub struct Disk {
    pub folder: PathBuf,
}

impl Disk {
    pub fn new(folder: &Path, bytes: u64) -> Self {
        let image = folder.with_extension("img");
        File::create(&image).unwrap().set_len(bytes).unwrap();
        run(Command::new("mkfs.ext4").args(["-q", "-b", "4096", "-m", "0"]).arg(image));
        Self::mount(folder)
    }

    /// A tmpfs that anybody may write to. It can be far smaller.
    pub fn in_memory(folder: &Path, bytes: u64) -> Self {
        fs::create_dir(folder).unwrap();
        run(Command::new("mount").args(["-t", "tmpfs", "-o", &format!("size={bytes}"), "small"]).arg(folder));
        Self { folder: folder.to_owned() }
    }

    /// The disk with only what has reached its device. What the kernel still holds in memory is lost.
    pub fn as_if_power_were_cut(&self, folder: &Path) -> Self {
        fs::copy(self.folder.with_extension("img"), folder.with_extension("img")).unwrap();
        Self::mount(folder)
    }

    pub fn fill_but(&self, room: u64) {
        let mut filler = File::create(self.folder.join("filler")).unwrap();
        // Twice, since blocks that were freed lately come back only with the journal's next commit.
        for _ in 0..2 {
            while filler.write_all(&[1; 4096]).is_ok() {}
            rustix::fs::syncfs(&filler).unwrap();
        }
        filler.set_len(filler.metadata().unwrap().len() - room).unwrap();
        rustix::fs::syncfs(&filler).unwrap();
    }

    pub fn unfill(&self) {
        fs::remove_file(self.folder.join("filler")).unwrap();
    }

    fn mount(folder: &Path) -> Self {
        fs::create_dir(folder).unwrap();
        run(Command::new("mount")
            .args(["-o", "loop,commit=600"])
            .arg(folder.with_extension("img"))
            .arg(folder));
        Self { folder: folder.to_owned() }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        run(Command::new("umount").arg("--lazy").arg(&self.folder));
    }
}

#[track_caller]
fn run(command: &mut Command) {
    Output::from(command.output().unwrap()).ok();
}
