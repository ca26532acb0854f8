//! The setting `default-plugins`: the Plugins that run first on every public route.

use tidegate_api::{Key, Plugin};
use tidegate_proto::{Filter, PathMatch, Phase, Rule, Unusable};

use super::link::link;
use crate::engine::View;
use crate::model::Event;
use crate::routing::access::is_acme_challenge;
use crate::routing::plugins::{self, PluginFault};

/// The reason of the Event about a default plugin that blocks every public route.
const UNUSABLE: &str = "DefaultPluginUnusable";

/// The filters of the default plugins, or one that blocks every request if any of them cannot run.
pub(super) struct DefaultPlugins {
    filters: Vec<Filter>,
    /// What the owner of a blocked route is told. It gives no cause, which could quote the operator's config.
    pub warning: Option<String>,
}

impl DefaultPlugins {
    pub fn resolve(view: &View) -> Self {
        let (mut filters, mut warning, mut is_blocked) = (Vec::new(), None, false);
        for key in &view.settings().plugins.defaults {
            match usable_filter(view, key) {
                Ok(filter) => filters.push(filter),
                Err(PluginFault::Pending) => is_blocked = true,
                Err(_) => {
                    is_blocked = true;
                    warning = Some(format!(
                        "The route is blocked: Plugin {key}, which the setting default-plugins puts on every public \
                         route, is missing or invalid. Ask Tidegate's operator to correct it."
                    ));
                }
            }
        }
        if is_blocked {
            filters = vec![Filter::Unusable(Unusable::Blocked)];
        }
        Self { filters, warning }
    }

    /// Puts the default plugins in front of the filters of a rule that has no branches.
    pub fn prepend_to(&self, rule: &mut Rule) {
        if serves_only_a_challenge(rule) {
            return;
        }
        let mut filters = self.filters.clone();
        // The redirect to HTTPS goes ahead of authentication, or browsers would send passwords in the clear.
        if let Some(first_authentication) =
            filters.iter().position(|filter| filter.phase() == Phase::Authentication)
            && let Some(redirect) = rule.filters.iter().position(|filter| *filter == Filter::RequireHttps)
        {
            filters.insert(first_authentication, rule.filters.remove(redirect));
        }
        filters.append(&mut rule.filters);
        rule.filters = filters;
    }
}

/// A warning for each default plugin that cannot run.
pub(crate) fn warnings(view: &View) -> Vec<Event> {
    let mut events = Vec::new();
    for key in &view.settings().plugins.defaults {
        let Some(why) = usable_filter(view, key).err().and_then(|fault| fault.describe(key)) else {
            continue;
        };
        // An Event may be about an object that does not exist, and is then listed under that name.
        let plugin = view.get::<Plugin>(key).cloned().unwrap_or_else(|| {
            let mut absent = Plugin::new(&key.name, Default::default());
            absent.metadata.namespace = Some(key.namespace.clone());
            absent.into()
        });
        let message = format!("Every public route is blocked by the setting default-plugins. {why}");
        events.push(Event::warning(plugin, UNUSABLE, message));
    }
    events
}

fn usable_filter(view: &View, key: &Key) -> Result<Filter, PluginFault> {
    let filter = plugins::filter(view, key)?;
    link(view, &filter).spec.map_err(PluginFault::InvalidBackends)?;
    Ok(filter)
}

/// Whether the rule matches one ACME challenge and passes its path on as it is. With a rewrite, such a rule would let
/// a tenant publish any path of an app without the default plugins.
fn serves_only_a_challenge(rule: &Rule) -> bool {
    let may_rewrite = |filter: &Filter| tidegate_builtin::to_spec(filter).type_name == "rewrite";
    matches!(&rule.when.path, Some(PathMatch::Exact(path)) if is_acme_challenge(path) && is_plain_path(path))
        && !rule.filters.iter().any(may_rewrite)
}

/// Whether the path has only the characters of a challenge's token, so that no app can read it as another path.
fn is_plain_path(path: &str) -> bool {
    !path.contains("..") && path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/.-_".contains(&byte))
}
