//! Keeps the records of ACME in the state folder, as JSON files that only their owner can read.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tidegate_acme::{Entries, Store};

const EXTENSION: &str = ".json";

#[derive(Clone, Debug)]
pub(crate) struct FolderStore(PathBuf);

impl FolderStore {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("acme"))
    }

    pub fn read(&self, name: &str) -> io::Result<Entries> {
        let path = self.path(name);
        serde_json::from_slice(&fs::read(&path)?)
            .map_err(|error| io::Error::other(format!("{} is damaged: {error}. Remove it", path.display())))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}{EXTENSION}"))
    }

    fn draft(&self, entries: &Entries) -> io::Result<NamedTempFile> {
        let mut file = NamedTempFile::new_in(&self.0)?;
        file.write_all(&serde_json::to_vec_pretty(entries)?)?;
        file.as_file().sync_all()?;
        Ok(file)
    }
}

impl Store for FolderStore {
    async fn list(&self) -> io::Result<BTreeMap<String, Entries>> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let mut records = BTreeMap::new();
        for file in fs::read_dir(&self.0)? {
            if let Some(name) = file?.file_name().to_string_lossy().strip_suffix(EXTENSION) {
                records.insert(name.to_owned(), self.read(name)?);
            }
        }
        Ok(records)
    }

    async fn create(&self, name: &str, entries: Entries) -> io::Result<()> {
        self.draft(&entries)?.persist_noclobber(self.path(name))?;
        Ok(())
    }

    async fn replace(&self, name: &str, entries: Entries) -> io::Result<()> {
        self.draft(&entries)?.persist(self.path(name))?;
        Ok(())
    }

    async fn delete(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }
}
