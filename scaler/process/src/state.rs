//! The state folder: its lock, its file format, and atomic writes.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use tidegate_api::Object;

use crate::instance::env::Values;
use crate::status_journal;
use crate::store::StoredObject;

const FORMAT: u64 = 1;
const STATE: &str = "state.json";
const JOURNAL: &str = "status.jsonl";
const SETTINGS: &str = "settings.yaml";
const WRITE_BUFFER_BYTES: usize = 64 << 10;

/// What survives a restart. Secrets are never part of it. Maps are keyed by `namespace/name`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct State {
    /// The files and folders that it came from.
    pub paths: Vec<PathBuf>,
    /// The folder of the file that declares each app.
    pub folders: BTreeMap<String, PathBuf>,
    pub config_maps: BTreeMap<String, Values>,
    #[serde(deserialize_with = "objects")]
    pub objects: Vec<Object>,
}

/// Why the state folder cannot be used. It is left as it was found.
#[derive(Debug, thiserror::Error)]
pub enum StateError {
    /// A file operation failed.
    #[error("cannot use {0}: {1}. Fix that, or choose another folder with --state-dir")]
    Io(PathBuf, io::Error),
    /// Another process holds the lock.
    #[error("another Tidegate is using {0}: stop it, or choose another folder with --state-dir")]
    Locked(PathBuf),
    /// A later release wrote it.
    #[error(
        "{0} has format {1}, from a newer Tidegate; this one reads format {FORMAT}. Upgrade, or choose another \
         folder with --state-dir"
    )]
    Newer(PathBuf, u64),
    /// It cannot be read.
    #[error(
        "{0} is damaged: {1}. Restore it from a backup, or move it away to start again without the old \
         Revisions"
    )]
    Damaged(PathBuf, String),
}

/// The folder, locked for as long as this lives.
#[derive(Debug)]
pub(crate) struct StateDir {
    path: PathBuf,
    _lock: File,
}

impl StateDir {
    /// Creates the folder if need be, locks it and reads it.
    pub fn open(path: &Path) -> Result<(Self, State), StateError> {
        let io = |error| StateError::Io(path.to_owned(), error);
        if !path.exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(io)?;
            fs::write(path.join(".gitignore"), "*\n").map_err(io)?;
        }
        let lock = File::options().create(true).append(true).open(path.join("lock")).map_err(io)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StateError::Locked(path.to_owned()),
            TryLockError::Error(error) => io(error),
        })?;
        let mut state = read(&path.join(STATE))?;
        status_journal::replay(&path.join(JOURNAL), &mut state.objects).map_err(io)?;
        Ok((Self { path: path.to_owned(), _lock: lock }, state))
    }

    pub fn save(&self, state: &State) -> Result<(), StateError> {
        #[derive(Serialize)]
        struct Versioned<'a> {
            format: u64,
            #[serde(flatten)]
            state: &'a State,
        }
        let write = |file: &mut dyn Write| {
            let mut file = BufWriter::with_capacity(WRITE_BUFFER_BYTES, file);
            serde_json::to_writer_pretty(&mut file, &Versioned { format: FORMAT, state })?;
            file.flush()
        };
        let saved = self.replace(STATE, write).and_then(|()| status_journal::clear(&self.path.join(JOURNAL)));
        saved.map_err(|error| StateError::Io(self.path.clone(), error))
    }

    /// Saves these objects of the last saved state, of which only the status has changed.
    pub fn save_statuses(&self, objects: &[Object]) -> Result<(), StateError> {
        status_journal::append(&self.path.join(JOURNAL), objects)
            .map_err(|error| StateError::Io(self.path.clone(), error))
    }

    /// Where the last good settings file is copied to.
    pub fn settings(&self) -> PathBuf {
        self.path.join(SETTINGS)
    }

    pub fn save_settings(&self, text: &[u8]) -> Result<(), StateError> {
        self.replace(SETTINGS, |file| file.write_all(text))
            .map_err(|error| StateError::Io(self.settings(), error))
    }

    /// Replaces a file atomically: after a crash it has either its old or its new contents. They are streamed, since a
    /// state can be a hundred megabytes.
    fn replace(&self, name: &str, write: impl Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let (target, temporary) = (self.path.join(name), self.path.join(".draft"));
        if let Ok(mut old) = File::open(&target).map(Comparison)
            && write(&mut old).is_ok()
            && matches!(old.0.read(&mut [0]), Ok(0))
        {
            return Ok(());
        }
        let mut file = File::create(&temporary)?;
        write(&mut file)?;
        file.sync_all()?;
        fs::rename(&temporary, &target)?;
        File::open(&self.path)?.sync_all()
    }
}

/// Fails as soon as what is written to it differs from the file's contents.
struct Comparison(File);

impl Write for Comparison {
    fn write(&mut self, new: &[u8]) -> io::Result<usize> {
        let mut old = vec![0; new.len()];
        self.0.read_exact(&mut old)?;
        if old == new { Ok(new.len()) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn read(file: &Path) -> Result<State, StateError> {
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(State::default()),
        other => other.map_err(|error| StateError::Io(file.to_owned(), error))?,
    };
    let damaged = |why: String| StateError::Damaged(file.to_owned(), why);
    #[derive(Deserialize)]
    struct Format {
        #[serde(default)]
        format: Value,
    }
    let Format { format } = serde_json::from_slice(&bytes).map_err(|error| damaged(error.to_string()))?;
    match format.as_u64() {
        Some(FORMAT) => serde_json::from_slice(&bytes).map_err(|error| damaged(error.to_string())),
        Some(newer) if newer > FORMAT => Err(StateError::Newer(file.to_owned(), newer)),
        _ => Err(damaged("it names no format".into())),
    }
}

/// Each is converted as it is read, since all of them as JSON values would take several times their final memory.
fn objects<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Object>, D::Error> {
    Ok(Vec::deserialize(deserializer)?.into_iter().map(|StoredObject(object)| object).collect())
}
