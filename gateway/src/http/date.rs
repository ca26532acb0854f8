//! The value of `Date`, which each thread formats once a second.

use std::cell::Cell;
use std::time::{SystemTime, UNIX_EPOCH};

/// As in `Sun, 06 Nov 1994 08:49:37 GMT`.
type Date = [u8; 29];

thread_local! {
    /// A second since 1970, and its text.
    static CACHED: Cell<Option<(u64, Date)>> = const { Cell::new(None) };
}

pub(super) fn now() -> Date {
    let now = SystemTime::now().max(UNIX_EPOCH);
    let second = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    if let Some((cached_second, date)) = CACHED.get()
        && cached_second == second
    {
        return date;
    }
    let date = httpdate::fmt_http_date(now).as_bytes().try_into().expect("the format has a fixed length");
    CACHED.set(Some((second, date)));
    date
}
