//! What `tidegate rollback` changes in a Knative Service.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::value::Parsed;
use crate::{Service, TrafficTarget, keys, names};

/// The traffic that follows the latest Revision goes to `to`, until a Revision that is newer than `from` is ready.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rollback {
    /// The newest Revision at the time of the rollback.
    pub from: String,
    /// The Revision that serves in its place.
    pub to: String,
}

impl Rollback {
    /// Reads a Service's annotation. A value that validation would refuse counts as absent.
    pub fn from_meta(meta: &ObjectMeta) -> Option<Self> {
        Self::parse(keys::annotation(meta, keys::ROLLBACK)?).ok()
    }

    pub(crate) fn parse(text: &str) -> Parsed<Self> {
        let names =
            text.split_once(" to ").filter(|(from, to)| names::is_subdomain(from) && names::is_subdomain(to));
        let (from, to) = names.ok_or("two Revisions, as in shop-00003 to shop-00002")?;
        Ok(Self { from: from.into(), to: to.into() })
    }

    /// Edits the Service so that all of its traffic goes to the Revision `to`.
    ///
    /// A target that follows the latest Revision stays as it is, so that the next deploy takes its traffic. A target
    /// that names another Revision loses its share, and keeps its tag.
    pub fn apply(service: &mut Service, to: &str) {
        let traffic = &mut service.spec.traffic;
        let has_share = |target: &TrafficTarget| target.percent > Some(0);
        let follows_latest = traffic.is_empty()
            || traffic.iter().any(|target| has_share(target) && target.revision_name.is_none());
        let newest = service.status.as_ref().and_then(|status| status.latest_created_revision_name.clone());
        if let Some(from) = newest.filter(|_| follows_latest) {
            let annotations = service.metadata.annotations.get_or_insert_default();
            annotations.insert(keys::ROLLBACK.into(), Self { from, to: to.into() }.to_string());
        }

        let mut returned = 0_i64;
        traffic.retain_mut(|target| {
            if !has_share(target) || target.revision_name.as_deref().is_none_or(|name| name == to) {
                return true;
            }
            returned = returned.saturating_add(target.percent.replace(0).unwrap_or(0));
            target.tag.is_some()
        });
        match traffic.iter_mut().find(|target| target.revision_name.as_deref() == Some(to)) {
            _ if returned == 0 => {}
            Some(target) => target.percent = Some(target.percent.unwrap_or(0).saturating_add(returned)),
            None => traffic.push(TrafficTarget {
                revision_name: Some(to.into()),
                latest_revision: Some(false),
                percent: Some(returned),
                ..TrafficTarget::default()
            }),
        }
    }
}

impl fmt::Display for Rollback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.from, self.to)
    }
}
