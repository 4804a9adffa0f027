//! Which runs are provably dead. A run holds a lock on a file in the home for as long as it lives, so of
//! another machine's runs nothing is known, and their sandboxes are left to their leases.

use std::cell::OnceCell;
use std::fs::File;
use std::time::Duration;

use tmpl_base::error::{Context, Result};
use tmpl_base::fs::{names_in, remove_if_present};
use tmpl_base::home::Home;
use tmpl_base::random::random_id;

const FOLDER: &str = "boat/runs";
const REMEMBERED: Duration = Duration::from_secs(86_400);

pub struct Runs {
    home: Home,
    this: OnceCell<(String, File)>,
}

impl Runs {
    pub fn new(home: Home) -> Self {
        Self { home, this: OnceCell::new() }
    }

    pub fn this(&self) -> Result<&str> {
        if let Some((id, _)) = self.this.get() {
            return Ok(id);
        }
        self.forget_old()?;
        let id = random_id(16)?;
        let path = self.home.folder(FOLDER)?.join(&id);
        let file = File::create(&path).and_then(|file| file.lock().map(|()| file));
        let file = file.context(|| format!("cannot lock {}", path.display()))?;
        Ok(&self.this.get_or_init(|| (id, file)).0)
    }

    pub fn is_this(&self, id: Option<&str>) -> bool {
        self.this.get().is_some_and(|(this, _)| Some(this.as_str()) == id)
    }

    pub fn is_dead(&self, id: Option<&str>) -> bool {
        let id = id.filter(|id| hex::decode(id).is_ok_and(|bytes| !bytes.is_empty()));
        let file = id.and_then(|id| File::open(self.home.path(FOLDER).join(id)).ok());
        file.is_some_and(|file| file.try_lock_shared().is_ok())
    }

    fn forget_old(&self) -> Result<()> {
        let folder = self.home.path(FOLDER);
        for id in names_in(&folder)? {
            let made = folder.join(&id).metadata().and_then(|file| file.modified()).ok();
            if made.and_then(|made| made.elapsed().ok()) > Some(REMEMBERED) && self.is_dead(Some(&id)) {
                remove_if_present(&folder.join(id))?;
            }
        }
        Ok(())
    }
}
