//! Changes of status since the state was last written whole: one object on each line.
//!
//! Every wake changes a status. With thousands of Services, writing all of them again would cost far more than the wake.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use tidegate_api::Object;

use crate::store::{StoredObject, version};

pub(crate) fn append(journal: &Path, objects: &[Object]) -> io::Result<()> {
    // A crash or a full disk may have left a line unfinished.
    let mut lines = b"\n".to_vec();
    for object in objects {
        serde_json::to_writer(&mut lines, object)?;
        lines.push(b'\n');
    }
    let mut file = File::options().create(true).append(true).open(journal)?;
    file.write_all(&lines)?;
    file.sync_data()
}

pub(crate) fn clear(journal: &Path) -> io::Result<()> {
    match fs::remove_file(journal) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Replaces each object with its last version in the journal. A journal can outlive its state, after a crash or a run
/// of an earlier release, so a line counts only if it is a later version of the same object.
pub(crate) fn replay(journal: &Path, objects: &mut [Object]) -> io::Result<()> {
    let file = match File::open(journal) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    let mut by_uid: HashMap<_, _> =
        objects.iter_mut().map(|object| (object.meta().uid.clone(), object)).collect();
    for line in BufReader::new(file).split(b'\n') {
        if let Ok(StoredObject(later)) = serde_json::from_slice(&line?)
            && let Some(saved) = by_uid.get_mut(&later.meta().uid)
            && version(&later) > version(saved)
            && later.meta().generation == saved.meta().generation
            && later.meta().annotations == saved.meta().annotations
        {
            **saved = later;
        }
    }
    Ok(())
}
