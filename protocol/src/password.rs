//! Which password hashes are accepted, and what each costs to check.

use std::time::Duration;

/// About a second of one core. It is the highest that common tools choose by default.
const MAX_BCRYPT_COST: u32 = 14;
/// About as much for SHA-256 and SHA-512 crypt.
const MAX_ROUNDS: u32 = 1_000_000;
const DEFAULT_ROUNDS: u32 = 5000;
/// Twice the longest that any scheme writes. MD5 crypt hashes its whole salt a thousand times.
const MAX_HASH_BYTES: usize = 256;

/// Why a password hash is refused. Each message says what to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HashError {
    /// It is of no known scheme, or malformed.
    #[error("make it with htpasswd -B")]
    Unknown,
    /// Its bcrypt cost is over the limit.
    #[error("make it with a bcrypt cost of at most {MAX_BCRYPT_COST}, as htpasswd -B -C 10 does")]
    Cost,
    /// It has more rounds than the limit.
    #[error("make it with at most {MAX_ROUNDS} rounds, or with htpasswd -B")]
    Rounds,
}

/// Roughly how long one core takes to check a password against `hash`.
pub fn hash_cost(hash: &str) -> Result<Duration, HashError> {
    let sha_crypt = |rounds: u32| Duration::from_micros(rounds.into());
    match hash.splitn(4, '$').collect::<Vec<_>>()[..] {
        _ if hash.len() > MAX_HASH_BYTES => Err(HashError::Unknown),
        ["", "2a" | "2b" | "2y", cost, _] => match cost.parse() {
            Ok(cost @ ..=MAX_BCRYPT_COST) => Ok(Duration::from_micros(60 << cost)),
            Ok(_) => Err(HashError::Cost),
            Err(_) => Err(HashError::Unknown),
        },
        ["", "5" | "6", options, _] => match options.strip_prefix("rounds=").map(str::parse) {
            None => Ok(sha_crypt(DEFAULT_ROUNDS)),
            Some(Ok(rounds @ ..=MAX_ROUNDS)) => Ok(sha_crypt(rounds)),
            Some(_) => Err(HashError::Rounds),
        },
        ["", "1" | "apr1", _, _] => Ok(Duration::from_micros(300)),
        _ if hash.starts_with("{SHA}") => Ok(Duration::from_micros(1)),
        _ => Err(HashError::Unknown),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cost_rounds_and_length_are_capped() {
        for hash in ["$2y$14$x", "$6$rounds=1000000$salt$x", "$5$salt$x", "$apr1$salt$x", "{SHA}x"] {
            assert!(hash_cost(hash).is_ok(), "{hash}");
        }
        for (hash, expected) in [
            ("$2y$15$x", HashError::Cost),
            ("$2b$+31$x", HashError::Cost),
            ("$2y$$31$x", HashError::Unknown),
            ("$6$rounds=1000001$salt$x", HashError::Rounds),
            ("$5$rounds=99999999999$salt$x", HashError::Rounds),
            (&format!("$apr1${}$x", "s".repeat(300)), HashError::Unknown),
            ("plain words", HashError::Unknown),
        ] {
            assert_eq!(hash_cost(hash), Err(expected), "{hash}");
        }
    }
}
