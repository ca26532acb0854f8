//! The route table, matching, and the store that builds tables from the scaler's updates.

mod backend;
mod builder;
mod config_store;
mod field_edits;
mod host_rules;
mod live_config;
mod matcher;
mod pool;
mod rule;
mod table;

pub(crate) use self::backend::{ClusterLocalRoutes, RuleBackend, SubrequestSender};
pub(crate) use self::builder::RuleBuilder;
pub(crate) use self::config_store::ConfigStore;
pub(crate) use self::field_edits::FieldEdits;
pub(crate) use self::live_config::{LiveConfig, Settings};
pub(crate) use self::pool::PoolHandle;
pub(crate) use self::rule::{BodyReader, Rule};
pub(crate) use self::table::{Table, TlsUse};
