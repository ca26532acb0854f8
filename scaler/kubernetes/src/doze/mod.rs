//! Dozing pods: their mark and their size, the agent that pages them out, and the leader's calls to the agents.

mod agent;
mod agent_reports;
mod record;
mod requests;
#[cfg(test)]
mod tests;
mod write;

pub use self::agent::{AGENT_REPORT_PATH, Agent};
pub(crate) use self::agent_reports::collect_agent_reports;
pub(crate) use self::record::observe;
pub(crate) use self::write::write;
