//! The path and the host that the app sees.

use http::HeaderValue;
use http::header::HOST;
use http::uri::{PathAndQuery, Uri};
use tidegate_plugin::{Context, Plugin, Refusal, RequestHeader};
use tidegate_proto::PathEdit;

use crate::path::Edit;

/// Changes the path.
#[derive(Debug)]
pub struct RewritePath(Edit);

/// Changes the host.
#[derive(Debug)]
pub struct RewriteHost(HeaderValue);

impl RewritePath {
    /// `None` if the edit's expression is not valid.
    pub fn new(edit: &PathEdit) -> Option<Self> {
        Edit::new(edit).map(Self)
    }

    /// Compiles the edit's expression at its first request. If that is not valid, every request is refused.
    pub fn lazy(edit: &PathEdit) -> Self {
        Self(Edit::lazy(edit))
    }

    fn rewritten(&self, uri: &Uri) -> Option<Uri> {
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = Some(PathAndQuery::try_from(self.0.apply(uri)?).ok()?);
        Uri::from_parts(parts).ok()
    }
}

impl Plugin for RewritePath {
    fn on_request(&self, request: &RequestHeader, _context: &mut Context) -> Result<(), Refusal> {
        self.rewritten(&request.uri).map(drop).ok_or(Refusal::BAD_REQUEST)
    }

    fn on_forward(&self, request: &mut RequestHeader, _context: &Context) {
        if let Some(uri) = self.rewritten(&request.uri) {
            request.set_uri(uri);
        }
    }
}

impl RewriteHost {
    /// `None` if no header can carry the host.
    pub fn new(host: &str) -> Option<Self> {
        host.parse().ok().map(Self)
    }
}

impl Plugin for RewriteHost {
    fn on_forward(&self, request: &mut RequestHeader, _context: &Context) {
        request.insert_header(HOST, &self.0).ok();
    }
}
