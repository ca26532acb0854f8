//! Headers that an app must get from the gateway alone.

use http::HeaderName;
use tidegate_proto::HeaderEdits;

use crate::RequestHeader;

/// Names that a client may not send in any spelling.
///
/// CGI, WSGI, Rack and PHP give an app `Remote_User` and `Remote-User` under one name, and some of them do the
/// same to other punctuation. Removing one spelling would leave the client another.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReservedHeaders(Box<[HeaderName]>);

impl FromIterator<HeaderName> for ReservedHeaders {
    fn from_iter<I: IntoIterator<Item = HeaderName>>(names: I) -> Self {
        Self(names.into_iter().collect())
    }
}

impl ReservedHeaders {
    /// The headers that `edits` sets or removes.
    pub fn for_edits(edits: &HeaderEdits) -> Self {
        // Whoever removes `X_Forwarded_For` means that spelling, and wants to keep `X-Forwarded-For`.
        let removed = edits.remove.iter().filter(|name| !name.contains('_'));
        edits.set.iter().map(|(name, _)| name).chain(removed).filter_map(|name| name.parse().ok()).collect()
    }

    /// Whether an app could take `name`, in any case, for one of these.
    pub fn contains(&self, name: impl AsRef<[u8]>) -> bool {
        self.0.iter().any(|reserved| is_same_to_cgi(reserved.as_ref(), name.as_ref()))
    }

    /// Removes these headers from a request, in every spelling.
    pub fn remove_from(&self, request: &mut RequestHeader) {
        let found: Vec<_> = request.headers.keys().filter(|name| self.contains(name)).cloned().collect();
        for name in &found {
            request.remove_header(name);
        }
    }
}

#[inline]
fn is_same_to_cgi(one: &[u8], other: &[u8]) -> bool {
    let fold = |byte: &u8| if byte.is_ascii_alphanumeric() { byte.to_ascii_lowercase() } else { b'_' };
    one.len() == other.len() && one.iter().map(fold).eq(other.iter().map(fold))
}
