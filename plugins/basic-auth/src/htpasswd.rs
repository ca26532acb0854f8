//! The files and password hashes that `htpasswd` and `openssl passwd` write.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use sha_crypt::{PasswordVerifier, ShaCrypt};
use sha1::Sha1;
use subtle::ConstantTimeEq;

const ALPHABET: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// The names and hashes of a file. Comments, and fields after the hash, are skipped.
pub(crate) fn users(file: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| {
        let mut fields = line.split(':');
        (fields.next().unwrap_or_default(), fields.next().unwrap_or_default())
    })
}

/// Whether `hash` was made from `password`. It can take a good part of a second.
pub(crate) fn verify(password: &[u8], hash: &str) -> bool {
    let equals = |made: String| bool::from(made.as_bytes().ct_eq(hash.as_bytes()));
    match hash.split('$').collect::<Vec<_>>()[..] {
        ["", "2a" | "2b" | "2y", ..] => bcrypt::verify(password, hash).unwrap_or(false),
        ["", "5" | "6", ..] => ShaCrypt::default().verify_password(password, hash).is_ok(),
        ["", scheme @ ("apr1" | "1"), salt, _] => equals(md5_crypt(password, &format!("${scheme}$"), salt)),
        _ => equals(format!("{{SHA}}{}", BASE64_STANDARD.encode(Sha1::digest(password)))),
    }
}

/// No maintained crate has Apache's variant, which is what `htpasswd` writes by default.
fn md5_crypt(password: &[u8], prefix: &str, salt: &str) -> String {
    let digest = |parts: &[&[u8]]| -> [u8; 16] { Md5::digest(parts.concat()).into() };
    let mixed = digest(&[password, salt.as_bytes(), password]);
    let filler: Vec<u8> = mixed.into_iter().cycle().take(password.len()).collect();
    let length_bits =
        std::iter::successors(Some(password.len()), |bits| Some(bits >> 1)).take_while(|&bits| bits > 0);
    let length: Vec<u8> = length_bits.map(|bits| if bits & 1 == 1 { 0 } else { password[0] }).collect();

    let mut sum = digest(&[password, prefix.as_bytes(), salt.as_bytes(), &filler, &length]);
    for round in 0..1000 {
        let (first, last) = if round % 2 == 1 { (password, &sum[..]) } else { (&sum[..], password) };
        let salt = if round % 3 == 0 { &[] } else { salt.as_bytes() };
        sum = digest(&[first, salt, if round % 7 == 0 { &[] } else { password }, last]);
    }

    let mut text = format!("{prefix}{salt}$");
    for group in [&[0, 6, 12][..], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]] {
        let bits = group.iter().fold(0, |bits, &at| bits << 8 | usize::from(sum[at]));
        text.extend((0..=group.len()).map(|digit| char::from(ALPHABET[bits >> (6 * digit) & 63])));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Made by `htpasswd -nb` with -m, -B, -s, -2 and -5, and by `openssl passwd -1`.
    const HASHES: [&str; 6] = [
        "$apr1$RfwvWC9D$cur9N8qj6aOxVTTTA.PJd/",
        "$2y$04$pIrgCCROLEOA0ipc4KcSFO719EaggdhpWEZ0bR2uzVVHQfQY3mxBO",
        "{SHA}VFjOsO2TUxJmxdSDh1JHautPX5U=",
        "$5$rounds=1000$3XwZaFYHdgKTAboI$Eub9R3UitpL35o6/o0eSLZPS/cZ9AnFV/znFrnA6c.D",
        "$6$rounds=1000$OxGcFvxV4kU42C9i$turBOdvtWTXe1miOVau5iupEQcsklpdzphxg8HiQTE7CSom2EWhXGZXy6HHdYEe9YunijSf4TYu6y2RCvEJZ81",
        "$1$JY6yjdtm$.izr2JJ6Xt6XAVcaAQGBy.",
    ];

    #[test]
    fn each_scheme_knows_its_password_and_no_other() {
        for hash in HASHES {
            assert!(verify(b"a tide of twenty letters", hash), "{hash}");
            for wrong in [&b""[..], b"a tide of twenty letter", hash.as_bytes()] {
                assert!(!verify(wrong, hash), "{hash}");
            }
        }
    }
}
