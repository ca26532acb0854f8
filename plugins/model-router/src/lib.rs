//! The `model-router` plugin, which gives several models one OpenAI-style URL.

mod config;
mod model_field;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tidegate_plugin::config::BackendRef;
use tidegate_plugin::{
    Backend, BufferedBody, BuildContext, ConfigError, Decision, HeadUse, Phase, Plugin, PluginType, Refusal,
    Reply, RequestHeader, RequestState,
};

pub use config::{Config, Server};

const MODELS_PATH: &str = "/v1/models";
const MODEL_NOT_FOUND: Refusal = Refusal::new(StatusCode::NOT_FOUND, "ModelNotFound", "");
const BODY_NOT_READ: Refusal = Refusal::new(
    StatusCode::INTERNAL_SERVER_ERROR,
    "InvalidRoute",
    "This proxy does not read bodies for its plugins.",
);

/// The plugin type `model-router`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ModelRouterType;

type Models = BTreeMap<String, Arc<dyn Backend>>;

struct ModelRouter {
    models: Arc<Models>,
    max_body_bytes: usize,
}

impl PluginType for ModelRouterType {
    const NAME: &str = "model-router";
    const PHASE: Phase = Phase::Transform;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        config.validate()
    }

    fn backends(&self, config: &Config) -> Vec<BackendRef> {
        let mut backends = Vec::from_iter(config.models.values().map(Server::backend));
        backends.sort();
        backends.dedup();
        backends
    }

    fn build(&self, config: Config, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let mut models = Models::new();
        for (name, server) in &config.models {
            models.insert(name.clone(), context.backend(&server.backend())?);
        }
        Ok(Box::new(ModelRouter { models: Arc::new(models), max_body_bytes: config.max_body_bytes() }))
    }
}

impl Plugin for ModelRouter {
    fn reads_body_up_to(&self) -> Option<usize> {
        Some(self.max_body_bytes)
    }

    fn decide(&self, request: &RequestHeader, state: &mut RequestState) -> Decision {
        if matches!(request.method, Method::GET | Method::HEAD) {
            return self.describe_models(request.uri.path()).map_or_else(Decision::Refuse, json_reply);
        }
        let Some(BufferedBody { 0: body, .. }) = state.extensions.get() else {
            return Decision::Refuse(BODY_NOT_READ);
        };
        let content_type = request.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        // Any other body is read as JSON, because `curl -d` labels JSON as a URL-encoded form.
        let Some(form) = content_type.filter(|kind| kind.to_ascii_lowercase().starts_with("multipart/"))
        else {
            return route(&self.models, model_field::from_json(body));
        };
        let (models, model) = (self.models.clone(), model_field::from_multipart(body.clone(), form.into()));
        Decision::Wait(Box::pin(async move { route(&models, model.await) }))
    }

    fn refusal_json(&self, refusal: &Refusal) -> Option<Bytes> {
        let kind = match refusal.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        let param = refusal.reason.starts_with("Model").then_some("model");
        let error = json!({"message": refusal.message, "type": kind, "param": param, "code": snake_case(refusal.reason)});
        Some(json!({"error": error}).to_string().into())
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::read_only()
    }
}

impl ModelRouter {
    /// Answers `/v1/models` and `/v1/models/NAME`, under any prefix.
    fn describe_models(&self, path: &str) -> Result<Value, Refusal> {
        let describe =
            |name: &str| json!({"id": name, "object": "model", "created": 0, "owned_by": "tidegate"});
        let rest = path.split_once(MODELS_PATH).map(|(_, rest)| rest);
        if matches!(rest, Some("" | "/")) {
            let data = Vec::from_iter(self.models.keys().map(|name| describe(name)));
            return Ok(json!({"object": "list", "data": data}));
        }
        let Some(name) = rest.and_then(|rest| rest.strip_prefix('/')) else {
            let message =
                format!("Only {MODELS_PATH} takes a GET. Any other request needs a `model` in its body.");
            return Err(Refusal::NO_ROUTE.with_message(message));
        };
        let name = percent_decode_str(name).decode_utf8_lossy();
        find(&self.models, &name).map(|_| describe(&name))
    }
}

fn route(models: &Models, model: Result<String, Refusal>) -> Decision {
    model.and_then(|name| find(models, &name)).map_or_else(Decision::Refuse, Decision::Route)
}

fn find(models: &Models, name: &str) -> Result<Arc<dyn Backend>, Refusal> {
    models.get(name).cloned().ok_or_else(|| {
        let name = &name[..name.floor_char_boundary(model_field::MAX_NAME_BYTES)];
        MODEL_NOT_FOUND
            .with_message(format!("The model `{name}` does not exist. {MODELS_PATH} lists those that do."))
    })
}

fn json_reply(json: Value) -> Decision {
    let reply = Reply::new(StatusCode::OK, "Models").with_body(json.to_string());
    Decision::Reply(reply.with_header(CONTENT_TYPE, HeaderValue::from_static("application/json")))
}

/// OpenAI's error codes are written like `model_not_found`.
fn snake_case(reason: &str) -> String {
    let mut code = String::new();
    for letter in reason.chars() {
        if letter.is_ascii_uppercase() && !code.is_empty() {
            code.push('_');
        }
        code.push(letter.to_ascii_lowercase());
    }
    code
}
