//! What a plugin can promise about its use of heads.

use tidegate_proto::HeaderEdits;

/// All that a plugin's hooks do with heads. See [`Plugin::head_use`](crate::Plugin::head_use).
///
/// The default promises nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HeadUse {
    /// Whether `on_request`, `check`, `decide` or `on_end` reads the request's headers. If not, those hooks may be
    /// given a request that has only its method, target and version.
    pub reads_headers: bool,
    /// The edits that are all that `on_forward` and `request_body` do, or `None` if those must be called. The names
    /// of [`ReservedHeaders::for_edits`](crate::ReservedHeaders::for_edits) are removed first.
    pub request_edits: Option<HeaderEdits>,
    /// The edits that are all that `on_response` and `response_body` do, or `None` if those must be called.
    pub response_edits: Option<HeaderEdits>,
}

impl HeadUse {
    /// For a plugin that reads no header and edits no head or body.
    pub fn none() -> Self {
        let no_edits = Some(HeaderEdits::default());
        Self { reads_headers: false, request_edits: no_edits.clone(), response_edits: no_edits }
    }

    /// For a plugin that reads the request's headers, and edits no head or body.
    pub fn read_only() -> Self {
        Self { reads_headers: true, ..Self::none() }
    }

    /// The same with other edits of the request.
    pub fn with_request_edits(self, request_edits: Option<HeaderEdits>) -> Self {
        Self { request_edits, ..self }
    }

    /// The same with other edits of the response.
    pub fn with_response_edits(self, response_edits: Option<HeaderEdits>) -> Self {
        Self { response_edits, ..self }
    }
}

impl Default for HeadUse {
    fn default() -> Self {
        Self { reads_headers: true, request_edits: None, response_edits: None }
    }
}
