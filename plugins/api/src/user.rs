//! Who a request comes from, for the access log.

use crate::state::RequestState;

/// A longer name is cut short.
const MAX_NAME_BYTES: usize = 256;

/// The user whose credentials an access rule has accepted. It is among the state's extensions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct User(pub String);

impl RequestState {
    /// Names the request's [`User`], in place of any earlier one. An empty name changes nothing.
    pub fn set_user(&mut self, name: impl AsRef<[u8]>) {
        let name = name.as_ref();
        if !name.is_empty() {
            self.extensions
                .insert(User(String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]).into()));
        }
    }
}
