//! Swap for the tests of paging. Turning it on needs root.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempPath;

/// A swap file of the test's own. Dropping it turns it off and removes it.
pub struct SwapFile(TempPath);

impl SwapFile {
    pub fn new() -> Self {
        // The system's temporary folder may be in memory, where a swap file cannot be.
        let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap().into_temp_path();
        for command in [&["fallocate", "--length", "512M"][..], &["mkswap"], &["swapon"]] {
            assert!(run(command, &file), "{command:?} has failed; this test needs root");
        }
        Self(file)
    }

    /// Whether the machine has any swap now.
    pub fn machine_has_swap() -> bool {
        fs::read_to_string("/proc/swaps").unwrap().lines().count() > 1
    }
}

impl Drop for SwapFile {
    fn drop(&mut self) {
        run(&["swapoff"], &self.0);
    }
}

fn run(command: &[&str], file: &Path) -> bool {
    Command::new(command[0])
        .args(&command[1..])
        .arg(file)
        .output()
        .is_ok_and(|output| output.status.success())
}

/// The mebibytes in a field such as `VmSwap`, from the text of a process's `/proc/PID/status`.
pub fn mebibytes_in(status: &str, field: &str) -> u64 {
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
}
