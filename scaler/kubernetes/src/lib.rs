//! The back end that runs Revisions as Deployments.
