//! Receipts and names, as files: `TEMPLATE/BUILD.json`, and `TEMPLATE/published` with a build's id.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use tmpl_base::error::{Context, Result};
use tmpl_base::fs::{if_present, names_in, remove_if_present, write_durably};
use tmpl_base::json::{read_versioned, to_json};
use tmpl_base::ui::Ui;
use tmpl_model::receipt::{self, BuildHistory, BuildId, Receipt};

pub struct Records {
    /// Of one project and architecture.
    pub folder: PathBuf,
    pub ui: Ui,
}

impl Records {
    pub fn read(&self, template: &str) -> Result<BuildHistory> {
        let folder = self.folder.join(template);
        let published = self.published(template)?;
        let mut builds: Vec<Receipt> = Vec::new();
        for name in names_in(&folder)?.iter().filter(|name| name.ends_with(".json")) {
            let what = format!("the receipt {}", folder.join(name).display());
            match read(&folder.join(name))?.map(|bytes| read_versioned(&bytes, receipt::FORMAT, &what)) {
                Some(Err(damaged)) if damaged.is_lost() => {
                    self.ui.warn(format!("{damaged}; its build is ignored, and the file can be removed"));
                }
                other => builds.extend(other.transpose()?),
            }
        }
        Ok(BuildHistory::new(builds, published))
    }

    pub fn published(&self, template: &str) -> Result<Option<BuildId>> {
        let id = read(&self.folder.join(template).join("published"))?;
        Ok(id.and_then(|id| String::from_utf8_lossy(&id).trim().to_owned().try_into().ok()))
    }

    pub fn write(&self, receipt: &Receipt) -> Result<()> {
        write_durably(&self.path(receipt), &to_json(receipt)?)
    }

    pub fn publish(&self, receipt: &Receipt) -> Result<()> {
        let name = self.folder.join(&receipt.template).join("published");
        write_durably(&name, format!("{}\n", receipt.build).as_bytes())
    }

    pub fn remove(&self, receipt: &Receipt) -> Result<()> {
        remove_if_present(&self.path(receipt))
    }

    fn path(&self, receipt: &Receipt) -> PathBuf {
        self.folder.join(&receipt.template).join(format!("{}.json", receipt.build))
    }
}

fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(fs::read(path)).context(|| format!("cannot read {}", path.display()))
}

/// The builds of every project in `folder`, since they share layers. A damaged receipt counts too.
pub fn build_ids(folder: &Path) -> Result<BTreeSet<String>> {
    let mut ids = BTreeSet::new();
    for entry in walkdir::WalkDir::new(folder).follow_links(true) {
        let entry = if_present(entry.map_err(std::io::Error::from));
        if let Some(entry) = entry.context(|| format!("cannot list the receipts in {}", folder.display()))? {
            ids.extend(entry.file_name().to_string_lossy().strip_suffix(".json").map(String::from));
        }
    }
    Ok(ids)
}
