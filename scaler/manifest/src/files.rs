//! Finds the files behind the paths that a user gives, and decodes them.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::{Diagnostic, Position};

const MAX_FILE_BYTES: usize = 8 << 20;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// The files that [`crate::load`] would read, in order. A path that cannot be read is listed as it is.
///
/// A folder stands for the YAML and JSON files directly inside it, except hidden ones.
pub fn files(paths: &[impl AsRef<Path>]) -> Vec<PathBuf> {
    inputs(paths).into_iter().map(|input| input.path).collect()
}

pub(crate) struct Input {
    pub path: PathBuf,
    /// Whether the file was found in a folder that the user named. Such a file may not be a manifest at all.
    pub is_from_folder: bool,
}

pub(crate) fn inputs(paths: &[impl AsRef<Path>]) -> Vec<Input> {
    let mut inputs = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        match list(path) {
            Ok(found) => inputs.extend(found.into_iter().map(|path| Input { path, is_from_folder: true })),
            Err(_) => inputs.push(Input { path: path.into(), is_from_folder: false }),
        }
    }
    let mut seen = HashSet::new();
    inputs.retain(|input| seen.insert(fs::canonicalize(&input.path).unwrap_or_else(|_| input.path.clone())));
    inputs
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    found.retain(|path| {
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_manifest = path
            .extension()
            .is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)));
        // Keep a dangling link, so that it is reported. Skip anything else that is not a file, because opening a pipe
        // would block for ever.
        is_manifest && !is_hidden && path.metadata().map_or(true, |metadata| metadata.is_file())
    });
    found.sort();
    Ok(found)
}

pub(crate) fn read(path: &Path) -> Result<String, Box<Diagnostic>> {
    let refuse = |position, message: String, fix| Box::new(Diagnostic::error(path, position, message, fix));
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)).map_err(
        |error| refuse(None, format!("cannot be read: {error}"), "check the path and its permissions"),
    )?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(refuse(
            None,
            format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20),
            "split it up",
        ));
    }
    decode(&bytes).map_err(|at| refuse(Some(at), "not UTF-8 or UTF-16 text".into(), "save the file as UTF-8"))
}

/// Decodes UTF-8 or UTF-16, or returns the position of the first bad byte. UTF-16 is accepted because Windows
/// PowerShell writes redirected output that way.
fn decode(bytes: &[u8]) -> Result<String, Position> {
    let (text, is_whole) = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes),
        _ => bytes
            .utf8_chunks()
            .next()
            .map_or((String::new(), true), |chunk| (chunk.valid().into(), chunk.invalid().is_empty())),
    };
    // The parser would take a NUL for the end of the file, and drop the rest.
    let good = text.split('\0').next().unwrap_or_default();
    if is_whole && good.len() == text.len() {
        return Ok(text);
    }
    let last_line = good.rsplit('\n').next().unwrap_or_default();
    Err(Position { line: good.matches('\n').count() + 1, column: last_line.chars().count() + 1 })
}

/// As much as can be decoded, and whether that is all.
fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> (String, bool) {
    let (pairs, _) = bytes.as_chunks();
    let text: String = char::decode_utf16(pairs.iter().copied().map(unit)).map_while(Result::ok).collect();
    let is_whole = text.encode_utf16().count() * 2 == bytes.len();
    (text, is_whole)
}
