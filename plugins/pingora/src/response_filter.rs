//! Runs plugins' filters over a response's body.
//!
//! An HTTP/2 upstream can end its response with trailers, or with no last chunk. Only a downstream module hears of
//! every kind of end, so the filters run in one and not in `response_body_filter`.

use std::any::Any;

use async_trait::async_trait;
use bytes::Bytes;
use http::HeaderMap;
use http::header::TRANSFER_ENCODING;
use parking_lot::Mutex;
use pingora_core::modules::http::{HttpModule, HttpModuleBuilder, Module};
use pingora_core::{Error, ErrorType, Result};
use pingora_http::ResponseHeader;
use tidegate_plugin::Refusal;
use tidegate_plugin::chain::BodyFilters;

#[derive(Default)]
pub(crate) struct ResponseFilter {
    /// `None` once the body has ended. The mutex is never locked: it only makes the filters `Sync`.
    filters: Option<Mutex<BodyFilters>>,
    refusal: Option<Refusal>,
}

impl ResponseFilter {
    pub(crate) fn start(&mut self, filters: BodyFilters) {
        self.filters = Some(Mutex::new(filters));
    }

    /// Stops filtering, and returns the refusal of a filter if one has failed.
    pub(crate) fn abort(&mut self) -> Option<Refusal> {
        self.filters = None;
        self.refusal.take()
    }

    fn filter(&mut self, chunk: Bytes, is_last: bool) -> Result<Bytes> {
        let Some(filters) = &mut self.filters else { return Ok(chunk) };
        let output = filters.get_mut().filter(chunk, is_last);
        if is_last {
            self.filters = None;
        }
        match output {
            Ok(output) => Ok(output),
            Err(refusal) => {
                let error = Error::explain(ErrorType::HTTPStatus(refusal.status.as_u16()), refusal.reason);
                self.refusal = Some(refusal);
                Err(error)
            }
        }
    }

    fn finish(&mut self) -> Result<Option<Bytes>> {
        Ok(Some(self.filter(Bytes::new(), true)?).filter(|rest| !rest.is_empty()))
    }
}

#[async_trait]
impl HttpModule for ResponseFilter {
    async fn response_header_filter(&mut self, response: &mut ResponseHeader, is_end: bool) -> Result<()> {
        if is_end && self.filters.is_some() {
            self.finish()?;
            response.remove_header(&TRANSFER_ENCODING);
            response.set_content_length(0)?;
        }
        Ok(())
    }

    fn response_body_filter(&mut self, body: &mut Option<Bytes>, is_last: bool) -> Result<()> {
        if self.filters.is_some() {
            // Pingora would write an empty chunk as the end of a chunked body.
            *body = Some(self.filter(body.take().unwrap_or_default(), is_last)?)
                .filter(|chunk| !chunk.is_empty());
        }
        Ok(())
    }

    fn response_trailer_filter(&mut self, _trailers: &mut Option<Box<HeaderMap>>) -> Result<Option<Bytes>> {
        self.finish()
    }

    fn response_done_filter(&mut self) -> Result<Option<Bytes>> {
        self.finish()
    }

    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }
}

pub(crate) struct ResponseFilterBuilder;

impl HttpModuleBuilder for ResponseFilterBuilder {
    fn init(&self) -> Module {
        Box::new(ResponseFilter::default())
    }
}
