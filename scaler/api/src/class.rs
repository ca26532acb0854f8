//! The autoscaler class, which both the settings and a Revision's annotations can choose.

use crate::value::Parsed;

/// Which autoscaler scales a Revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Tidegate, with Knative's algorithm.
    Kpa,
    /// A HorizontalPodAutoscaler.
    Hpa,
    /// The user's own autoscaler.
    Other,
}

impl Class {
    pub(crate) fn parse(text: &str) -> Parsed<Self> {
        match text {
            "kpa.autoscaling.knative.dev" => Ok(Self::Kpa),
            "hpa.autoscaling.knative.dev" => Ok(Self::Hpa),
            other if !other.is_empty() && !other.ends_with(".knative.dev") => Ok(Self::Other),
            _ => {
                Err("kpa.autoscaling.knative.dev, hpa.autoscaling.knative.dev or a class outside knative.dev"
                    .into())
            }
        }
    }
}
