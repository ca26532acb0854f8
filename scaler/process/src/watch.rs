//! Notices edits by polling, and reads the files once they have stopped changing.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io, thread};

use tokio::sync::mpsc;

use crate::input::{Files, Input};

const POLL: Duration = Duration::from_millis(150);
/// How long files must stay as they are before they count as saved.
const SETTLE: Duration = Duration::from_millis(50);
/// Likewise for an edit that is broken, or that deletes an object with its history. A file that is
/// half written or being replaced looks like that.
const SETTLE_DOUBTFUL: Duration = Duration::from_secs(1);

/// What tells one version of a file from the next. `None` is a missing file.
type Stamp = Vec<(PathBuf, Option<(u64, u64, i64, i64)>)>;

/// Reads the files now, and again after each edit until the receiver is dropped.
pub(crate) fn start(files: Files) -> io::Result<(Input, mpsc::Receiver<Input>)> {
    let mut seen = stamp(&files);
    let first = files.read();
    let mut names = first.names();
    let (sender, receiver) = mpsc::channel(1);
    thread::Builder::new().name("files".into()).spawn(move || {
        while !sender.is_closed() {
            thread::sleep(POLL);
            let now = stamp(&files);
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

/// `None` if the files change again meanwhile.
fn read_settled(files: &Files, now: &Stamp, names: &BTreeSet<String>) -> Option<Input> {
    stays(files, now, SETTLE)?;
    let input = files.read();
    let empty = now.iter().any(|(_, file)| matches!(file, Some((_, 0, ..))));
    let doubtful = empty || !input.errors.is_empty() || !names.is_subset(&input.names());
    stays(files, now, if doubtful { SETTLE_DOUBTFUL } else { Duration::ZERO }).map(|()| input)
}

fn stays(files: &Files, now: &Stamp, mut time: Duration) -> Option<()> {
    loop {
        thread::sleep(time.min(POLL));
        time = time.saturating_sub(POLL);
        if stamp(files) != *now {
            return None;
        } else if time.is_zero() {
            return Some(());
        }
    }
}

/// The change time moves on every write and rename, and no tool can set it back.
fn stamp(files: &Files) -> Stamp {
    let of =
        |path| fs::metadata(path).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
    files.list().into_iter().map(|path| (path.clone(), of(path))).collect()
}
