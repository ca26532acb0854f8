//! The `headers` plugin, which removes, sets and adds headers of requests and responses.

mod edits;
mod templates;

use http::HeaderValue;
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::config::{check_header_name, check_variables};
use tidegate_plugin::{
    BuildContext, ConfigError, Context, HeadUse, Phase, Plugin, PluginType, RequestHeader, ResponseHeader,
};
use tidegate_proto::{HeaderEdits, is_framing_header};

pub use edits::{RequestHeaders, ResponseHeaders};

use crate::templates::TemplatedHeaders;

/// Removes, sets and adds headers, in that order.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// Edits of the request that the app gets. A header that is set or removed is also removed in spellings such as
    /// `X_User`, which some apps cannot tell from `X-User`.
    pub request: Option<HeaderModifier>,
    /// Edits of the response that the client gets, be it the app's or the gateway's.
    pub response: Option<HeaderModifier>,
    /// The statuses of the responses that are edited. By default all are.
    #[serde(default)]
    pub status_codes: Vec<u16>,
    /// Whether values may have variables, such as `$host`. If so, only the app's responses are edited.
    #[serde(default)]
    pub variables: bool,
}

/// Edits of one message's headers.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct HeaderModifier {
    /// The names of the headers to remove.
    pub remove: Vec<String>,
    /// Headers that replace any of the same name.
    pub set: Vec<Header>,
    /// Headers that are added beside any of the same name.
    pub add: Vec<Header>,
}

/// One header.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Header {
    /// Its name.
    pub name: String,
    /// Its value.
    pub value: String,
}

/// The plugin type `headers`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct HeadersType;

struct Headers {
    request: Option<RequestHeaders>,
    response: Option<ResponseHeaders>,
    status_codes: Vec<u16>,
    head_use: HeadUse,
}

impl PluginType for HeadersType {
    const NAME: &str = "headers";
    const PHASE: Phase = Phase::Transform;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        if config.request.is_none() && config.response.is_none() {
            return Err(ConfigError::new("", "it edits nothing", "add request or response"));
        }
        for (field, modifier) in [("request", &config.request), ("response", &config.response)] {
            if let Some(modifier) = modifier {
                modifier.validate(field, config.variables)?;
            }
        }
        Ok(())
    }

    fn build(&self, config: Config, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let (request, response) =
            (config.request.map(HeaderModifier::into_edits), config.response.map(HeaderModifier::into_edits));
        let status_codes = config.status_codes;
        if config.variables {
            return Ok(Box::new(TemplatedHeaders { request, response, status_codes }));
        }
        Ok(Box::new(Headers {
            request: request.as_ref().map(RequestHeaders::from),
            response: response.as_ref().map(ResponseHeaders::from),
            head_use: HeadUse::none()
                .with_request_edits(Some(request.unwrap_or_default()))
                .with_response_edits(status_codes.is_empty().then(|| response.unwrap_or_default())),
            status_codes,
        }))
    }
}

impl Plugin for Headers {
    fn on_forward(&self, request: &mut RequestHeader, context: &Context) {
        if let Some(edits) = &self.request {
            edits.on_forward(request, context);
        }
    }

    fn on_response(&self, response: &mut ResponseHeader, context: &Context) {
        if let Some(edits) = self.response.as_ref().filter(|_| covers(&self.status_codes, response)) {
            edits.on_response(response, context);
        }
    }

    fn head_use(&self) -> HeadUse {
        self.head_use.clone()
    }
}

impl HeaderModifier {
    fn validate(&self, field: &str, has_variables: bool) -> Result<(), ConfigError> {
        for (index, name) in self.remove.iter().enumerate() {
            check_editable(&format!("{field}.remove[{index}]"), name)?;
        }
        for (list, headers) in [("set", &self.set), ("add", &self.add)] {
            for (index, header) in headers.iter().enumerate() {
                let field = format!("{field}.{list}[{index}]");
                check_editable(&format!("{field}.name"), &header.name)?;
                if has_variables {
                    check_variables(&format!("{field}.value"), &header.value)?;
                }
                if HeaderValue::try_from(&header.value).is_err() {
                    let field = format!("{field}.value");
                    return Err(ConfigError::new(
                        field,
                        "it has a control character",
                        "use one line of text",
                    ));
                }
            }
        }
        Ok(())
    }

    fn into_edits(self) -> HeaderEdits {
        let pairs =
            |headers: Vec<Header>| headers.into_iter().map(|header| (header.name, header.value)).collect();
        HeaderEdits { remove: self.remove, set: pairs(self.set), add: pairs(self.add) }
    }
}

fn covers(status_codes: &[u16], response: &ResponseHeader) -> bool {
    status_codes.is_empty() || status_codes.contains(&response.status.as_u16())
}

fn check_editable(field: &str, name: &str) -> Result<(), ConfigError> {
    check_header_name(field, name)?;
    if is_framing_header(name) {
        return Err(ConfigError::new(field, format!("only the gateway may edit {name}"), "remove this edit"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidegate_plugin::Registry;

    use super::*;

    #[test]
    fn framing_headers_and_line_breaks_are_refused() {
        let registry = Registry::default().register(HeadersType);
        for (config, field) in [
            (json!({"request": {"remove": ["a", "Content-Length"]}}), "request.remove[1]"),
            (
                json!({"response": {"set": [{"name": "Transfer-Encoding", "value": "x"}]}}),
                "response.set[0].name",
            ),
            (json!({"request": {"add": [{"name": "a", "value": "b\r\nc: d"}]}}), "request.add[0].value"),
            (json!({}), ""),
        ] {
            assert_eq!(registry.get("headers").unwrap().validate(&config).unwrap_err().field, field);
        }
    }
}
