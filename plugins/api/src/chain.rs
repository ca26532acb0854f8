//! Runs the hooks of a request's plugins in order. The gateway and `tidegate-pingora` both call these functions, so
//! a plugin behaves alike in either.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use http::header::CONTENT_LENGTH;
use tidegate_proto::Unusable;

use crate::backend::Backend;
use crate::body::BodyFilter;
use crate::decision::{Decision, ErrorPage, ErrorResponse, Outcome, Reply};
use crate::hooks::Plugin;
use crate::refusal::Refusal;
use crate::reserved::ReservedHeaders;
use crate::state::RequestState;
use crate::{RequestHeader, ResponseHeader};

/// A response that the gateway makes itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LocalReply {
    /// An error, which is worded as the client prefers.
    Refusal(Refusal),
    /// A plugin's own response.
    Reply(Reply),
}

/// The filters of one body, in order.
#[derive(Default)]
#[non_exhaustive]
pub struct BodyFilters(Vec<Box<dyn BodyFilter>>);

/// Runs `on_request`, `check` and `decide` of each plugin. Returns the back end that one of them chose, if any did.
pub async fn decide(
    plugins: &[Box<dyn Plugin>],
    request: &RequestHeader,
    state: &mut RequestState,
) -> Result<Option<Arc<dyn Backend>>, LocalReply> {
    let mut chosen = None;
    for plugin in plugins {
        catch_panic(|| plugin.on_request(request, &mut state.context))??;
        if let Some(check) = catch_panic(|| plugin.check(request, &state.context))? {
            let headers = AssertUnwindSafe(check).catch_unwind().await.map_err(|_| panicked())??;
            state.set_auth_headers(headers);
        }
        let mut decision = catch_panic(|| plugin.decide(request, state))?;
        loop {
            decision = match decision {
                Decision::Wait(pending) => {
                    AssertUnwindSafe(pending).catch_unwind().await.map_err(|_| panicked())?
                }
                Decision::Then(resume) => catch_panic(|| resume(state))?,
                Decision::Reply(reply) => return Err(LocalReply::Reply(reply)),
                Decision::Refuse(refusal) => return Err(refusal.into()),
                Decision::Route(backend) => {
                    chosen = Some(backend);
                    break;
                }
                Decision::Continue => break,
            };
        }
    }
    Ok(chosen)
}

/// Runs `on_connection` of each plugin.
pub fn connect(plugins: &[Box<dyn Plugin>], state: &mut RequestState) -> Result<(), Refusal> {
    catch_panic(|| plugins.iter().try_for_each(|plugin| plugin.on_connection(state)))?
}

/// Runs `on_forward` of each plugin, sets the headers that the checks gave, and then runs `request_body` of each.
pub fn forward<'a>(
    plugins: impl Iterator<Item = &'a Box<dyn Plugin>> + Clone,
    request: &mut RequestHeader,
    state: &mut RequestState,
) -> Result<BodyFilters, Refusal> {
    catch_panic(|| {
        for plugin in plugins.clone() {
            plugin.on_forward(request, &state.context);
        }
        if !state.auth_headers.is_empty() {
            let names = state.auth_headers.iter().map(|(name, _)| name.clone());
            names.collect::<ReservedHeaders>().remove_from(request);
        }
        for (name, value) in state.auth_headers.iter().filter(|(_, value)| !value.is_empty()) {
            request.append_header(name, value).map_err(|_| Refusal::HEADERS_TOO_LARGE)?;
        }
        let filters = BodyFilters(plugins.filter_map(|plugin| plugin.request_body(request, state)).collect());
        if filters.changes_length() {
            request.remove_header(&CONTENT_LENGTH);
        }
        Ok(filters)
    })?
}

/// Runs `error_page` of each plugin until one returns a page. A plugin that panics has none.
pub fn error_page<'a>(
    mut plugins: impl Iterator<Item = &'a Box<dyn Plugin>>,
    request: &RequestHeader,
    error: ErrorResponse,
    state: &RequestState,
) -> Option<ErrorPage> {
    let page = catch_panic(|| plugins.find_map(|plugin| plugin.error_page(request, error, state))).ok()??;
    Some(Box::pin(AssertUnwindSafe(page).catch_unwind().map(Result::unwrap_or_default)))
}

/// Runs `refusal_json` of each plugin until one returns a body. A plugin that panics has none.
pub fn refusal_json<'a>(
    mut plugins: impl Iterator<Item = &'a Box<dyn Plugin>>,
    refusal: &Refusal,
) -> Option<Bytes> {
    catch_panic(|| plugins.find_map(|plugin| plugin.refusal_json(refusal))).ok()?
}

/// Runs `on_response` of each plugin, and adds the headers that plugins left for the response.
pub fn respond<'a>(
    plugins: impl Iterator<Item = &'a Box<dyn Plugin>>,
    response: &mut ResponseHeader,
    state: &RequestState,
) -> Result<(), Refusal> {
    catch_panic(|| {
        for plugin in plugins {
            plugin.on_response(response, &state.context);
        }
    })?;
    for (name, value) in &state.context.reply_headers {
        response.append_header(name, value).map_err(|_| Refusal::UPSTREAM_ERROR)?;
    }
    Ok(())
}

/// Runs `response_body` of each plugin. It follows [`respond`] for a response that is the app's.
pub fn response_body<'a>(
    plugins: impl Iterator<Item = &'a Box<dyn Plugin>>,
    request: &RequestHeader,
    response: &mut ResponseHeader,
    state: &mut RequestState,
) -> Result<BodyFilters, Refusal> {
    catch_panic(|| {
        let filters = plugins.filter_map(|plugin| plugin.response_body(request, response, state));
        let filters = BodyFilters(filters.collect());
        if filters.changes_length() {
            response.remove_header(&CONTENT_LENGTH);
        }
        filters
    })
}

/// Runs `on_end` of each plugin.
pub fn end<'a>(
    plugins: impl Iterator<Item = &'a Box<dyn Plugin>>,
    request: &RequestHeader,
    outcome: &Outcome,
    state: &mut RequestState,
) {
    for plugin in plugins {
        // The request is over, so a panic can fail nothing. The other plugins must still release what they hold.
        catch_panic(|| plugin.on_end(request, outcome, state)).ok();
    }
}

impl BodyFilters {
    /// Whether no plugin filters this body.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the filtered body may differ from the original in length.
    pub fn changes_length(&self) -> bool {
        self.0.iter().any(|filter| filter.changes_length())
    }

    /// Passes a chunk through each filter in turn.
    pub fn filter(&mut self, mut chunk: Bytes, is_last: bool) -> Result<Bytes, Refusal> {
        for filter in &mut self.0 {
            chunk = catch_panic(|| filter.filter(chunk, is_last))??;
        }
        Ok(chunk)
    }
}

impl From<Refusal> for LocalReply {
    fn from(refusal: Refusal) -> Self {
        Self::Refusal(refusal)
    }
}

fn catch_panic<T>(hook: impl FnOnce() -> T) -> Result<T, Refusal> {
    catch_unwind(AssertUnwindSafe(hook)).map_err(|_| panicked())
}

fn panicked() -> Refusal {
    Refusal::unusable(Unusable::Invalid)
}
