//! Headers that an app must get from the gateway alone.

use http::HeaderName;

use crate::RequestHeader;

/// Names that a client may not send in any spelling.
///
/// CGI, WSGI, Rack and PHP give an app `Remote_User` and `Remote-User` under one name, and some of them do the
/// same to other punctuation. Removing one spelling would leave the client another.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReservedHeaders(Vec<HeaderName>);

impl FromIterator<HeaderName> for ReservedHeaders {
    fn from_iter<I: IntoIterator<Item = HeaderName>>(names: I) -> Self {
        Self(names.into_iter().collect())
    }
}

impl ReservedHeaders {
    /// Whether an app could take `name` for one of these.
    pub fn contains(&self, name: &HeaderName) -> bool {
        self.0.iter().any(|reserved| is_same_to_cgi(reserved.as_str(), name.as_str()))
    }

    /// Removes these headers from a request, in every spelling.
    pub fn remove_from(&self, request: &mut RequestHeader) {
        let found: Vec<_> = request.headers.keys().filter(|name| self.contains(name)).cloned().collect();
        for name in &found {
            request.remove_header(name);
        }
    }
}

fn is_same_to_cgi(one: &str, other: &str) -> bool {
    let fold = |byte: u8| if byte.is_ascii_alphanumeric() { byte } else { b'_' };
    one.len() == other.len() && one.bytes().map(fold).eq(other.bytes().map(fold))
}
