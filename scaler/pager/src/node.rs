//! The machine's swap, as `/proc` describes it.

use std::path::Path;
use std::{fs, io};

use nix::unistd::{SysconfVar, sysconf};
use tidegate_core::Obstacle;

/// One part in this many of the swap is left for the machine's other needs.
const SPARE_SWAP_DIVISOR: u64 = 20;

/// Fails if there is no swap to page out to.
pub(crate) fn check_swap() -> Result<(), Obstacle> {
    let kibibytes = |key| read_field("/proc/meminfo", key).unwrap_or(0);
    let (total, free) = (kibibytes("SwapTotal:"), kibibytes("SwapFree:"));
    if total == 0 {
        let message = "The machine has no swap, so dozing frees no memory. Give it a swap file or zram.";
        Err(Obstacle::new("NoSwap", message))
    } else if free < total / SPARE_SWAP_DIVISOR {
        Err(Obstacle::new("SwapFull", "The machine's swap is full, so dozing frees no memory. Enlarge it."))
    } else {
        Ok(())
    }
}

/// Whether the kernel has been told not to swap.
pub(crate) fn has_zero_swappiness() -> bool {
    read_number("/proc/sys/vm/swappiness").is_ok_and(|swappiness| swappiness == 0)
}

/// How many bytes the whole machine has written to swap since it started.
pub(crate) fn swapped_out() -> u64 {
    let page_size = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096).unsigned_abs();
    read_field("/proc/vmstat", "pswpout").unwrap_or(0) * page_size
}

/// Reads a file that holds one number.
pub(crate) fn read_number(path: impl AsRef<Path>) -> io::Result<u64> {
    fs::read_to_string(path)?.trim().parse().map_err(io::Error::other)
}

/// Reads the number after `key`, from a file with a key at the start of each line.
pub(crate) fn read_field(path: impl AsRef<Path>, key: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == key).then(|| words.next()?.parse().ok())?
    })
}
