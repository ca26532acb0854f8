//! Notices edits by polling, and reads the files once they have stopped changing.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io, thread};

use tokio::sync::mpsc;

use crate::input::{Files, Input};

const POLL_INTERVAL: Duration = Duration::from_millis(150);
/// How long files must stay as they are before they count as saved.
const DEBOUNCE: Duration = Duration::from_millis(50);
/// The longer wait for an edit that has errors or removes an object. A file that is half written or being replaced
/// looks like that, and removing an object would delete its Revisions.
const PARTIAL_EDIT_DEBOUNCE: Duration = Duration::from_secs(1);

/// Identifies the current version of every file. `None` is a missing file.
type Fingerprint = Vec<(PathBuf, Option<FileVersion>)>;

/// The change time moves on every write and rename, and unlike the modification time no tool can set it back.
#[derive(PartialEq)]
struct FileVersion {
    inode: u64,
    len: u64,
    ctime: i64,
    ctime_nsec: i64,
}

/// Reads the files now, and again after each edit until the receiver is dropped.
pub(crate) fn start(files: Files) -> io::Result<(Input, mpsc::Receiver<Input>)> {
    let mut seen = fingerprint(&files);
    let first = files.read();
    let mut names = first.names();
    let (sender, receiver) = mpsc::channel(1);
    thread::Builder::new().name("files".into()).spawn(move || {
        while !sender.is_closed() {
            thread::sleep(POLL_INTERVAL);
            let now = fingerprint(&files);
            if now == seen {
                continue;
            }
            if let Some(input) = read_settled(&files, &now, &names) {
                seen = now;
                if input.errors.is_empty() {
                    names = input.names();
                }
                let _ = sender.blocking_send(input);
            }
        }
    })?;
    Ok((first, receiver))
}

/// Reads the files once they have stopped changing. Returns `None` if they change again in the meantime.
fn read_settled(files: &Files, now: &Fingerprint, names: &BTreeSet<String>) -> Option<Input> {
    if !stays_unchanged(files, now, DEBOUNCE) {
        return None;
    }
    let input = files.read();
    let has_empty_file =
        now.iter().any(|(_, version)| version.as_ref().is_some_and(|version| version.len == 0));
    let may_be_partial = has_empty_file || !input.errors.is_empty() || !names.is_subset(&input.names());
    let wait = if may_be_partial { PARTIAL_EDIT_DEBOUNCE } else { Duration::ZERO };
    stays_unchanged(files, now, wait).then_some(input)
}

fn stays_unchanged(files: &Files, now: &Fingerprint, mut time: Duration) -> bool {
    loop {
        thread::sleep(time.min(POLL_INTERVAL));
        time = time.saturating_sub(POLL_INTERVAL);
        if fingerprint(files) != *now {
            return false;
        } else if time.is_zero() {
            return true;
        }
    }
}

fn fingerprint(files: &Files) -> Fingerprint {
    let version = |path| {
        let file = fs::metadata(path).ok()?;
        Some(FileVersion {
            inode: file.ino(),
            len: file.len(),
            ctime: file.ctime(),
            ctime_nsec: file.ctime_nsec(),
        })
    };
    files.list().into_iter().map(|path| (path.clone(), version(path))).collect()
}
