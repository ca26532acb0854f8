//! Parses and checks the password entries of an `auth-secret`.

use tidegate_proto::{HashError, hash_cost};

/// Splits an htpasswd file into user names and password hashes.
pub(crate) fn parse(file: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| {
        let mut fields = line.split(':');
        (fields.next().unwrap_or_default(), fields.next().unwrap_or_default())
    })
}

/// Checks each hash, and renders one `name:hash` line for each user, which is what gateways read. An error never
/// quotes the input, because a malformed line may hold a plaintext password.
pub(crate) fn render<'a>(users: impl Iterator<Item = (&'a str, &'a str)>) -> Result<String, String> {
    let mut file = String::new();
    for ((name, hash), number) in users.zip(1..) {
        match hash_cost(hash) {
            Ok(_) => file.extend([name, ":", hash, "\n"]),
            Err(fix @ HashError::Unknown) => {
                return Err(format!("has no password hash that Tidegate knows for user {number}; {fix}"));
            }
            Err(fix) => {
                return Err(format!("has a hash that takes too long to check for user {number}; {fix}"));
            }
        }
    }
    Ok(file)
}
