//! Header edits whose values have variables.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_plugin::{BodyFilter, Decision, Plugin, RequestHeader, RequestState, ResponseHeader, variables};
use tidegate_proto::HeaderEdits;

use crate::edits::{RequestHeaders, ResponseHeaders};

pub(crate) struct TemplatedHeaders {
    pub request: Option<HeaderEdits>,
    pub response: Option<HeaderEdits>,
    pub status_codes: Vec<u16>,
}

/// The request's edits, by the address of their plugin. They are expanded before any plugin has rewritten the request.
#[derive(Clone, Default)]
struct ExpandedEdits(BTreeMap<usize, Arc<RequestHeaders>>);

impl TemplatedHeaders {
    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Plugin for TemplatedHeaders {
    fn decide(&self, request: &RequestHeader, state: &mut RequestState) -> Decision {
        if let Some(edits) = &self.request {
            let expanded = Arc::new(RequestHeaders::from(&expand(edits, request, state)));
            state.extensions.get_or_insert_default::<ExpandedEdits>().0.insert(self.id(), expanded);
        }
        Decision::Continue
    }

    fn request_body(
        &self,
        request: &mut RequestHeader,
        state: &mut RequestState,
    ) -> Option<Box<dyn BodyFilter>> {
        state.extensions.get::<ExpandedEdits>()?.0.get(&self.id())?.on_forward(request, &state.context);
        None
    }

    fn response_body(
        &self,
        request: &RequestHeader,
        response: &mut ResponseHeader,
        state: &mut RequestState,
    ) -> Option<Box<dyn BodyFilter>> {
        let edits = self.response.as_ref().filter(|_| crate::covers(&self.status_codes, response))?;
        ResponseHeaders::from(&expand(edits, request, state)).on_response(response, &state.context);
        None
    }
}

/// As in nginx, a header whose value comes out empty is not sent.
fn expand(edits: &HeaderEdits, request: &RequestHeader, state: &RequestState) -> HeaderEdits {
    let expand_all = |headers: &[(String, String)]| -> Vec<_> {
        let expanded = headers
            .iter()
            .map(|(name, text)| (name.clone(), variables::expand_with_state(text, request, state)));
        expanded.filter(|(_, value)| !value.is_empty()).collect()
    };
    HeaderEdits {
        remove: edits.remove.iter().chain(edits.set.iter().map(|(name, _)| name)).cloned().collect(),
        set: expand_all(&edits.set),
        add: expand_all(&edits.add),
    }
}
