//! The `sub-filter` plugin, which replaces text in response bodies as nginx's module of that name does.

mod replacer;

use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use http::header::{ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_TYPE, ETAG, LAST_MODIFIED};
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::{
    BodyFilter, BuildContext, ConfigError, HeadUse, Phase, Plugin, PluginType, RequestHeader, RequestState,
    ResponseHeader, StatusCode, variables,
};

use crate::replacer::{Replacer, Search};

const MAX_SUBSTITUTIONS: usize = 64;
const MAX_PATTERN_BYTES: usize = 255;
/// A short text with a long replacement multiplies the size of each chunk in the gateway's memory.
const MAX_GROWTH: usize = 256;
/// A client cannot put markup into these.
const VARIABLES: [&str; 3] = ["$http_host", "$host", "$scheme"];

/// Replaces text in the app's responses, in any case of ASCII letters. It skips a response that is compressed, so
/// remove `Accept-Encoding` from requests with a `headers` Plugin.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// Up to 64 substitutions.
    pub substitutions: Vec<Substitution>,
    /// Whether each is made only at its first place.
    #[serde(default = "default_once")]
    pub once: bool,
    /// The media types of the responses that are changed. `*` stands for any.
    #[serde(default = "default_types")]
    pub types: Vec<String>,
    /// Whether `Last-Modified` is kept, and with it a weak `ETag`.
    #[serde(default)]
    pub keep_last_modified: bool,
}

/// One substitution.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Substitution {
    /// What the app sends, of up to 255 bytes.
    pub from: String,
    /// What the client gets. `$scheme`, `$host` and `$http_host` are variables, and all else is literal.
    pub to: String,
}

/// The plugin type `sub-filter`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct SubFilterType;

struct SubFilter {
    config: Config,
    search: Arc<Search>,
}

impl PluginType for SubFilterType {
    const NAME: &str = "sub-filter";
    const PHASE: Phase = Phase::Transform;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        if !(1..=MAX_SUBSTITUTIONS).contains(&config.substitutions.len()) {
            let fix = format!("list from 1 to {MAX_SUBSTITUTIONS}");
            return Err(ConfigError::new("substitutions", "there are none, or too many", fix));
        }
        for (index, Substitution { from, to }) in config.substitutions.iter().enumerate() {
            if !(1..=MAX_PATTERN_BYTES).contains(&from.len()) {
                let fix = format!("use from 1 to {MAX_PATTERN_BYTES} bytes");
                return Err(ConfigError::new(
                    format!("substitutions[{index}].from"),
                    "it is empty, or too long",
                    fix,
                ));
            }
            if !config.once && to.len() > from.len() * MAX_GROWTH {
                let cause = format!("it is more than {MAX_GROWTH} times as long as what it replaces");
                return Err(ConfigError::new(
                    format!("substitutions[{index}].to"),
                    cause,
                    "shorten it, or replace it once",
                ));
            }
        }
        Ok(())
    }

    fn build(&self, config: Config, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let patterns = config.substitutions.iter().map(|substitution| &substitution.from);
        let automaton = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .match_kind(MatchKind::LeftmostFirst)
            .build(patterns.clone());
        let automaton =
            automaton.map_err(|error| ConfigError::new("substitutions", error.to_string(), "use fewer"))?;
        let search = Arc::new(Search { automaton, patterns: patterns.cloned().collect(), once: config.once });
        Ok(Box::new(SubFilter { config, search }))
    }
}

impl Plugin for SubFilter {
    fn response_body(
        &self,
        request: &RequestHeader,
        response: &mut ResponseHeader,
        state: &mut RequestState,
    ) -> Option<Box<dyn BodyFilter>> {
        let content_type = response.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = content_type.unwrap_or_default().split(';').next()?.trim();
        let is_listed =
            self.config.types.iter().any(|listed| listed == "*" || listed.eq_ignore_ascii_case(media_type));
        if !is_listed
            || response.status == StatusCode::PARTIAL_CONTENT
            || response.headers.contains_key(CONTENT_ENCODING)
        {
            return None;
        }
        response.remove_header(&ACCEPT_RANGES);
        if !self.config.keep_last_modified {
            response.remove_header(&LAST_MODIFIED);
            response.remove_header(&ETAG);
        } else if let Some(strong) =
            response.headers.get(ETAG).filter(|tag| tag.as_bytes().starts_with(b"\""))
        {
            response.insert_header(ETAG, [b"W/", strong.as_bytes()].concat()).ok()?;
        }
        let mut replacements: Vec<_> =
            self.config.substitutions.iter().map(|substitution| substitution.to.clone()).collect();
        for replacement in replacements.iter_mut().filter(|text| text.contains('$')) {
            for variable in VARIABLES {
                *replacement = replacement
                    .replace(variable, &variables::expand(variable, request, &state.context.origin));
            }
        }
        Some(Box::new(Replacer::new(self.search.clone(), replacements)))
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::read_only().with_response_edits(None)
    }
}

fn default_once() -> bool {
    true
}

fn default_types() -> Vec<String> {
    vec!["text/html".into()]
}
