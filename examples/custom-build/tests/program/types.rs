//! Plugin types that use what the API has gained since the release 5bc0281.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, StatusCode};
use prometheus::IntCounterVec;
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::config::BackendRef;
use tidegate_plugin::{
    Backend, BodyFilter, BuildContext, Check, ConfigError, Context, Decision, HttpClient, HttpRequest,
    Outcome, Phase, Plugin, PluginType, Refusal, Reply, RequestHeader, RequestState, ResponseHeader,
};

pub type Built = Result<Box<dyn Plugin>, ConfigError>;

#[derive(Deserialize, JsonSchema)]
pub struct Empty {}

pub struct CannedType;

/// Answers `/canned` in the app's place.
#[derive(Deserialize, JsonSchema)]
pub struct Canned {
    text: String,
}

impl PluginType for CannedType {
    const NAME: &str = "canned";
    const PHASE: Phase = Phase::Transform;
    type Config = Canned;

    fn build(&self, config: Canned, _: &BuildContext) -> Built {
        Ok(Box::new(config))
    }
}

impl Plugin for Canned {
    fn decide(&self, request: &RequestHeader, _: &mut RequestState) -> Decision {
        match request.uri.path() {
            "/canned" => Decision::Reply(Reply::new(StatusCode::OK, "Canned").with_body(self.text.clone())),
            _ => Decision::Continue,
        }
    }
}

pub struct ShoutType;

/// If the query asks for it, changes both bodies and counts how the request ends.
struct Shout(IntCounterVec);

#[derive(Clone)]
struct IsShouting;

struct UpperCase;

struct Underscores;

impl PluginType for ShoutType {
    const NAME: &str = "shout";
    const PHASE: Phase = Phase::Transform;
    type Config = Empty;

    fn build(&self, _: Empty, context: &BuildContext) -> Built {
        Ok(Box::new(Shout(context.services().counter("shouts_total", "Shouts that ended.", &["status"])?)))
    }
}

impl Plugin for Shout {
    fn decide(&self, request: &RequestHeader, state: &mut RequestState) -> Decision {
        if request.uri.query() == Some("shout") {
            state.extensions.insert(IsShouting);
        }
        Decision::Continue
    }

    fn request_body(&self, _: &mut RequestHeader, state: &mut RequestState) -> Option<Box<dyn BodyFilter>> {
        state.extensions.get::<IsShouting>()?;
        Some(Box::new(Underscores))
    }

    fn response_body(
        &self,
        _: &RequestHeader,
        _: &mut ResponseHeader,
        state: &mut RequestState,
    ) -> Option<Box<dyn BodyFilter>> {
        state.extensions.get::<IsShouting>()?;
        Some(Box::new(UpperCase))
    }

    fn on_end(&self, _: &RequestHeader, outcome: &Outcome, state: &mut RequestState) {
        if let (Some(IsShouting), Some(status)) = (state.extensions.get(), outcome.status) {
            self.0.with_label_values(&[status.as_str()]).inc();
        }
    }
}

impl BodyFilter for UpperCase {
    fn filter(&mut self, chunk: Bytes, is_last: bool) -> Result<Bytes, Refusal> {
        Ok([&chunk.to_ascii_uppercase()[..], if is_last { b"!" } else { b"" }].concat().into())
    }
}

impl BodyFilter for Underscores {
    fn filter(&mut self, chunk: Bytes, _: bool) -> Result<Bytes, Refusal> {
        Ok(chunk.iter().map(|&byte| if byte == b' ' { b'_' } else { byte }).collect())
    }

    fn changes_length(&self) -> bool {
        false
    }
}

pub struct ChooseType;

/// Sends a request to the Service that is listed under its path.
#[derive(Deserialize, JsonSchema)]
pub struct ChooseConfig {
    paths: BTreeMap<String, BackendRef>,
}

struct Choose(BTreeMap<String, Arc<dyn Backend>>);

impl PluginType for ChooseType {
    const NAME: &str = "choose";
    const PHASE: Phase = Phase::Transform;
    type Config = ChooseConfig;

    fn backends(&self, config: &ChooseConfig) -> Vec<BackendRef> {
        config.paths.values().cloned().collect()
    }

    fn build(&self, config: ChooseConfig, context: &BuildContext) -> Built {
        let backends = config.paths.into_iter().map(|(path, backend)| Ok((path, context.backend(&backend)?)));
        Ok(Box::new(Choose(backends.collect::<Result<_, ConfigError>>()?)))
    }
}

impl Plugin for Choose {
    fn decide(&self, request: &RequestHeader, _: &mut RequestState) -> Decision {
        self.0.get(request.uri.path()).cloned().map_or(Decision::Continue, Decision::Route)
    }
}

pub struct AskType;

/// Fetches a URL, and gives its body to the app as `X-Answer`.
#[derive(Deserialize, JsonSchema)]
pub struct AskConfig {
    url: String,
}

struct Ask {
    client: HttpClient,
    url: String,
}

impl PluginType for AskType {
    const NAME: &str = "ask";
    const PHASE: Phase = Phase::Authentication;
    type Config = AskConfig;

    fn build(&self, config: AskConfig, context: &BuildContext) -> Built {
        Ok(Box::new(Ask { client: context.http_client(), url: config.url }))
    }
}

impl Plugin for Ask {
    fn check(&self, _: &RequestHeader, _: &Context) -> Option<Check> {
        let (client, request) = (self.client.clone(), HttpRequest::new(Method::GET, &self.url));
        Some(Box::pin(async move {
            let response = client.send(request).await.map_err(|_| Refusal::UPSTREAM_ERROR)?;
            let answer =
                HeaderValue::from_bytes(response.body().trim_ascii()).map_err(|_| Refusal::UPSTREAM_ERROR)?;
            Ok(vec![(HeaderName::from_static("x-answer"), answer)])
        }))
    }
}

pub struct FaultyType;

/// Panics in `validate`, in `build`, or else on a request for `/panic`.
#[derive(Deserialize, JsonSchema)]
pub struct Faulty {
    stage: String,
}

impl PluginType for FaultyType {
    const NAME: &str = "faulty";
    const PHASE: Phase = Phase::ClientCheck;
    type Config = Faulty;

    fn validate(&self, config: &Faulty) -> Result<(), ConfigError> {
        assert_ne!(config.stage, "validate");
        Ok(())
    }

    fn build(&self, config: Faulty, _: &BuildContext) -> Built {
        assert_ne!(config.stage, "build");
        Ok(Box::new(config))
    }
}

impl Plugin for Faulty {
    fn on_request(&self, request: &RequestHeader, _: &mut Context) -> Result<(), Refusal> {
        assert_ne!(request.uri.path(), "/panic");
        Ok(())
    }
}
