//! A plugin that uses nothing but the four hooks of the release 5bc0281, and the few lines that register it.

use http::{HeaderName, HeaderValue};
use tidegate_plugin::{Check, Context, Plugin, Refusal, RequestHeader, ResponseHeader};

struct Released;

impl Plugin for Released {
    fn on_request(&self, request: &RequestHeader, _context: &mut Context) -> Result<(), Refusal> {
        if request.uri.path() == "/private" { Err(Refusal::FORBIDDEN) } else { Ok(()) }
    }

    fn check(&self, request: &RequestHeader, _context: &Context) -> Option<Check> {
        let has_token = request.headers.contains_key("x-token");
        let user = (HeaderName::from_static("x-user"), HeaderValue::from_static("ada"));
        Some(Box::pin(async move { if has_token { Ok(vec![user]) } else { Err(Refusal::UNAUTHORIZED) } }))
    }

    fn on_forward(&self, request: &mut RequestHeader, _context: &Context) {
        request.remove_header("x-token");
    }

    fn on_response(&self, response: &mut ResponseHeader, _context: &Context) {
        response.insert_header("x-released", "yes").expect("the header is valid");
    }
}

pub struct ReleasedType;

impl tidegate_plugin::PluginType for ReleasedType {
    const NAME: &str = "released";
    const PHASE: tidegate_plugin::Phase = tidegate_plugin::Phase::Authentication;
    type Config = crate::types::Empty;

    fn build(&self, _: Self::Config, _: &tidegate_plugin::BuildContext) -> crate::types::Built {
        Ok(Box::new(Released))
    }
}
