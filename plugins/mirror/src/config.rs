//! The config of `mirror`, with the names of Gateway API's RequestMirror filter.

use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::ConfigError;
use tidegate_plugin::config::BackendRef;

/// Sends copies of requests to another Service, and discards its responses. A copy never wakes that Service or
/// waits for it. Upgrades, and bodies of more than 256 KiB, are not copied.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// The Service that gets the copies.
    pub backend_ref: BackendRef,
    /// The share of requests that is copied, from 0 to 100. By default all are.
    pub percent: Option<u32>,
    /// The share as a fraction, in place of `percent`.
    pub fraction: Option<Fraction>,
}

/// A share of the requests.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Fraction {
    /// How many requests are copied.
    pub numerator: u32,
    /// Out of how many.
    #[serde(default = "default_denominator")]
    pub denominator: u32,
}

impl Config {
    pub(crate) fn share(&self) -> Result<Fraction, ConfigError> {
        match (self.percent, self.fraction) {
            (Some(_), Some(_)) => {
                Err(ConfigError::new("fraction", "it cannot be used with percent", "remove one of them"))
            }
            (Some(101..), None) => Err(ConfigError::new("percent", "it is over 100", "use 0 to 100")),
            (percent, None) => Ok(Fraction { numerator: percent.unwrap_or(100), denominator: 100 }),
            (None, Some(fraction)) if fraction.denominator >= fraction.numerator.max(1) => Ok(fraction),
            (None, Some(_)) => {
                let fix = "use a denominator that is at least 1 and at least the numerator";
                Err(ConfigError::new("fraction", "it is not between 0 and 1", fix))
            }
        }
    }
}

fn default_denominator() -> u32 {
    100
}
