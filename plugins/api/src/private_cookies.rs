//! Cookies that are for plugins alone.

use std::sync::LazyLock;

use memchr::memmem::Finder;

/// Cookies whose names start with [`Self::PREFIX`]. The gateway keeps them from every app, also on routes that lack the
/// plugin which set them, and no variable gives them away.
#[derive(Debug)]
#[non_exhaustive]
pub struct PrivateCookies;

impl PrivateCookies {
    /// The start of their names.
    pub const PREFIX: &str = "tidegate-private-";

    /// Whether this line of `Cookie` may have one.
    #[inline]
    pub fn may_be_in(line: &[u8]) -> bool {
        static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(PrivateCookies::PREFIX));
        FINDER.find(line).is_some()
    }

    /// Joins lines of `Cookie` into one that has only the other cookies.
    pub fn join_others<'a>(lines: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
        let mut kept = Vec::new();
        for line in lines {
            if Self::may_be_in(line) {
                let pairs = line.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
                kept.extend(
                    pairs.filter(|pair| !pair.is_empty() && !pair.starts_with(Self::PREFIX.as_bytes())),
                );
            } else {
                kept.push(line);
            }
        }
        kept.join(&b"; "[..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_private_cookies_go() {
        let lines = ["a=1;b=2", "tidegate-private-x=3; c=tidegate-private-;tidegate-private-y=4"];
        assert_eq!(PrivateCookies::join_others(lines.map(str::as_bytes)), b"a=1;b=2; c=tidegate-private-");
    }
}
