//! Folders that are made once, and named after all that went into them.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

pub struct Cache {
    root: String,
}

pub fn name_of(folder: &Path) -> Result<&str> {
    folder.to_str().filter(|text| !text.contains([':', '\n'])).with_context(|| {
        format!("{folder:?} cannot be named to a linker; set XDG_CACHE_HOME to a folder with a plainer name")
    })
}

impl Cache {
    pub fn new(root: &Path) -> Result<Self> {
        fs::create_dir_all(root).with_context(|| format!("cannot make {}", root.display()))?;
        Ok(Self { root: name_of(root)?.into() })
    }

    pub fn root(&self) -> &str {
        &self.root
    }

    /// The folder appears whole or not at all, so a parallel build can ask many times at once.
    pub fn folder(
        &self,
        name: &str,
        inputs: impl Hash,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<String> {
        let mut hasher = DefaultHasher::new();
        inputs.hash(&mut hasher);
        let folder = format!("{}/{name}-{:016x}", self.root, hasher.finish());
        if !Path::new(&folder).is_dir() {
            let draft = tempfile::Builder::new()
                .permissions(fs::Permissions::from_mode(0o755))
                .tempdir_in(&self.root)
                .with_context(|| format!("cannot write to {}", self.root))?;
            fill(draft.path())?;
            if let Err(error) = fs::rename(&draft, &folder)
                && !Path::new(&folder).is_dir()
            {
                return Err(error).with_context(|| format!("cannot make {folder}"));
            }
        }
        Ok(folder)
    }
}
