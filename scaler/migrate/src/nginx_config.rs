//! Converts ingress-nginx's own ConfigMap and flags into settings and default Plugins.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use tidegate_api::{Kind, nginx};

use crate::Compatibility::{Different, Refused, Supported};
use crate::fields::{entries, items, text, texts, unless_empty};
use crate::plan::{Draft, InputId, Plan};
use crate::proposal::Proposal;
use crate::settings::Reading;
use crate::{Compatibility, Input, OWN_NAMESPACE, Remark};

/// The names that ingress-nginx's manifests and the common distributions give the ConfigMap, or end it with.
const NAMES: [&str; 5] = [
    "ingress-nginx-controller",
    "nginx-ingress-controller",
    "nginx-configuration",
    "nginx-load-balancer-conf",
    "nginx-load-balancer-microk8s-conf",
];
const ALLOW_KEYS: [&str; 2] = ["whitelist-source-range", "allowlist-source-range"];
const DENY_KEYS: [&str; 2] = ["denylist-source-range", "block-cidrs"];
/// Keys that restrict access and have no equivalent. So has any snippet.
const PROTECTIONS: [&str; 7] = [
    "block-referers",
    "block-user-agents",
    "enable-modsecurity",
    "enable-owasp-modsecurity-crs",
    "global-auth-snippet",
    "plugins",
    "bind-address",
];
/// Keys that only decide which annotations ingress-nginx accepts.
const ADMISSION_KEYS: [&str; 3] =
    ["allow-snippet-annotations", "annotations-risk-level", "strict-validate-path-type"];
const EVERY_ROUTE: &str = "it runs on every public route, Knative's too, and no annotation overrides it; list exceptions in default-plugins-exempt-hosts";

struct Reader<'a> {
    /// The keys that have not been read yet.
    data: BTreeMap<&'a str, String>,
    reading: Reading,
    /// Each default Plugin, with the keys that it comes from.
    plugins: Vec<(Vec<&'a str>, Draft)>,
}

pub(crate) fn read_all(plan: &mut Plan, given: &Map<String, Value>) -> Vec<Reading> {
    let (mut readings, mut defaults) = (Vec::new(), Vec::new());
    for (id, input) in plan.inputs.iter().enumerate() {
        let name = input.key().name;
        let is_nginx = input.text("/metadata/labels/app.kubernetes.io~1name").ends_with("ingress-nginx")
            || name.contains("ingress-nginx");
        match input.text("/kind") {
            "ConfigMap"
                if NAMES.iter().any(|end| name.ends_with(end))
                    || is_nginx && name.ends_with("controller") =>
            {
                readings.push(read_config_map(plan, id, given, &mut defaults));
            }
            "ConfigMap"
                if name.ends_with("tcp-services")
                    || name.ends_with("udp-services")
                    || is_nginx && (name.ends_with("-tcp") || name.ends_with("-udp")) =>
            {
                let note = if name.contains("udp") {
                    "Tidegate does not forward UDP; give that Service a load balancer of its own"
                } else {
                    "it is not converted; give a Gateway a TCP listener on this port, and write a TCPRoute"
                };
                plan.report(
                    id,
                    entries(&input.json["data"]).map(|(port, _)| Remark::new(Refused, port, note)),
                );
            }
            "Deployment" | "DaemonSet" => readings.extend(read_flags(id, input)),
            _ => {}
        }
    }
    // Several controllers share one list, so that none loses a protection.
    for proposal in readings.iter_mut().flat_map(|reading| &mut reading.proposals) {
        if proposal.setting == "default-plugins" {
            proposal.value = defaults.join(", ").into();
        }
    }
    readings
}

fn read_flags(id: InputId, workload: &Input) -> Option<Reading> {
    const FLAG: &str = "--default-ssl-certificate";
    let containers = items(&workload.json["spec"]["template"]["spec"]["containers"]);
    let mut arguments = containers.flat_map(|container| texts(&container["args"]));
    let secret = arguments.find_map(|argument| argument.strip_prefix(FLAG)?.strip_prefix('='))?;
    let secret = secret.replace("$(POD_NAMESPACE)", &workload.placed_key().namespace);
    Some(Reading {
        input: id,
        proposals: vec![Proposal::renamed(FLAG, "default-certificate", secret)],
        remarks: Vec::new(),
    })
}

fn read_config_map(
    plan: &mut Plan,
    id: InputId,
    given: &Map<String, Value>,
    defaults: &mut Vec<String>,
) -> Reading {
    let as_text =
        |value: &Value| value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
    let data = entries(&plan.inputs[id].json["data"]).map(|(key, value)| (key, as_text(value))).collect();
    let mut reader = Reader {
        data,
        reading: Reading { input: id, proposals: Vec::new(), remarks: Vec::new() },
        plugins: Vec::new(),
    };
    reader.read_redirect();
    reader.read_source_ranges();
    reader.read_global_auth();
    reader.read_client_address(given.contains_key("trusted-proxies"));
    reader.read_responses();
    reader.read_rest();

    let Reader { mut reading, plugins, .. } = reader;
    for (keys, draft) in plugins {
        let (standing, note) = match plan.check(&draft) {
            Ok(()) => {
                let plugin = plan.add_plugin(id, OWN_NAMESPACE, &draft).to_string();
                let note = format!("becomes the default Plugin {plugin}: {EVERY_ROUTE}");
                let is_left_out =
                    given.get("default-plugins").is_some_and(|list| !list.to_string().contains(&plugin));
                let outcome = if is_left_out {
                    (Refused, format!("add {plugin} to default-plugins in --settings"))
                } else {
                    (Different, note)
                };
                defaults.push(plugin);
                outcome
            }
            Err(why) => (Refused, why),
        };
        reading.remarks.extend(keys.into_iter().map(|key| Remark::new(standing, key, &note)));
    }
    if !defaults.is_empty() {
        reading.proposals.push(Proposal {
            note: "lists those Plugins".into(),
            ..Proposal::renamed("default-plugins", "default-plugins", "")
        });
    }
    if !text(&plan.inputs[id].json["data"]["global-auth-url"]).is_empty() {
        warn_of_opt_outs(plan);
    }
    reading
}

/// ingress-nginx skips the global auth server for these Ingresses.
fn warn_of_opt_outs(plan: &mut Plan) {
    for (id, ingress) in plan.of_kind("networking.k8s.io", Kind::Ingress.name()) {
        let annotation =
            |name: &str| text(&ingress.json["metadata"]["annotations"][format!("{}{name}", nginx::PREFIX)]);
        if annotation("enable-global-auth") == "false" || !annotation("auth-url").is_empty() {
            plan.remark(id, Different, "", "the Plugin for global-auth-url would run here too; list its hosts in default-plugins-exempt-hosts");
        }
    }
}

impl Reader<'_> {
    /// An empty value is as good as none.
    fn take(&mut self, key: &str) -> Option<String> {
        self.data.remove(key).filter(|value| !value.is_empty())
    }

    fn take_switch(&mut self, key: &str) -> Option<bool> {
        let is_on = ["true", "1", "t"].contains(&self.take(key)?.to_ascii_lowercase().as_str());
        if !is_on {
            self.remark(Supported, key, "");
        }
        Some(is_on)
    }

    fn propose(&mut self, key: &str, setting: &str, value: impl Into<Value>) {
        self.reading.proposals.push(Proposal::renamed(key, setting, value));
    }

    fn remark(&mut self, standing: Compatibility, key: &str, note: &str) {
        self.reading.remarks.push(Remark::new(standing, key, note));
    }

    fn read_redirect(&mut self) {
        if self.take_switch("force-ssl-redirect") == Some(true) {
            self.plugins
                .push((vec!["force-ssl-redirect"], Draft::new("redirect", json!({"requireHttps": true}))));
        }
    }

    fn read_source_ranges(&mut self) {
        let mut used = Vec::new();
        let [allow, deny] = [ALLOW_KEYS, DENY_KEYS].map(|keys| {
            let lists = keys.into_iter().filter_map(|key| self.take(key).inspect(|_| used.push(key)));
            lists.flat_map(|list| split(&list)).collect::<Value>()
        });
        if !used.is_empty() {
            self.plugins.push((
                used,
                Draft::new(
                    "source-ranges",
                    json!({"allow": unless_empty(allow), "deny": unless_empty(deny)}),
                ),
            ));
        }
    }

    fn read_global_auth(&mut self) {
        let mut used = Vec::new();
        let mut take = |key| self.take(key).inspect(|_| used.push(key));
        let Some(url) = take("global-auth-url") else { return };
        let config = json!({
            "url": url,
            "method": take("global-auth-method"),
            "signInUrl": take("global-auth-signin"),
            "signInParameter": take("global-auth-signin-redirect-param"),
            "allowedResponseHeaders": take("global-auth-response-headers").map(|list| split(&list)),
            "requestHeaders": take("global-auth-request-redirect").map(|to| json!({"X-Auth-Request-Redirect": to})),
            "alwaysSetCookie": take("global-auth-always-set-cookie").is_some_and(|value| value == "true"),
        });
        self.plugins.push((used, Draft::new("forward-auth", config)));
    }

    /// Behind a proxy that is not trusted, every client has that proxy's address, which an allow-list may well admit.
    fn read_client_address(&mut self, has_trusted_proxies: bool) {
        let ranges = self.take("proxy-real-ip-cidr");
        let mut is_needed = false;
        for key in ["use-forwarded-headers", "enable-real-ip", "use-proxy-protocol"] {
            if self.take_switch(key) != Some(true) {
                continue;
            }
            is_needed = true;
            if ranges.is_none() && !has_trusted_proxies {
                self.remark(Refused, key, "ingress-nginx lets anyone name a client's address; list your load balancer's addresses in trusted-proxies, in --settings");
            } else if key == "use-proxy-protocol" {
                self.propose(key, "proxy-protocol", true);
            } else {
                self.remark(Supported, key, "goes with trusted-proxies");
            }
        }
        match ranges {
            Some(ranges) if is_needed => self.propose("proxy-real-ip-cidr", "trusted-proxies", ranges),
            Some(_) => self.remark(Supported, "proxy-real-ip-cidr", "has no effect, as in ingress-nginx"),
            None => {}
        }
        match self.take("forwarded-for-header") {
            Some(name) if is_needed && !name.eq_ignore_ascii_case("x-forwarded-for") => {
                self.remark(Refused, "forwarded-for-header", "Tidegate reads only X-Forwarded-For; have the proxy in front send that, and remove this key");
            }
            Some(_) => self.remark(Supported, "forwarded-for-header", ""),
            None => {}
        }
    }

    fn read_responses(&mut self) {
        // These are ingress-nginx's defaults, and Tidegate sends no HSTS by its own.
        if self.take_switch("hsts") != Some(false) {
            for (key, default) in [("hsts-max-age", "31536000"), ("hsts-include-subdomains", "true")] {
                let given = self.take(key);
                let note = if given.is_some() {
                    String::new()
                } else {
                    format!("is set to {default}, ingress-nginx's default")
                };
                let value = given.unwrap_or_else(|| default.into());
                self.reading.proposals.push(Proposal { note, ..Proposal::renamed(key, key, value) });
            }
        }
        if self.take_switch("use-gzip") == Some(true) {
            self.propose("use-gzip", "compression", true);
        }
        if self.take_switch("enable-brotli") == Some(true) {
            self.propose("enable-brotli", "compression", true);
            self.propose("enable-brotli", "compression-encodings", "br, gzip");
        }
        if self.take_switch("disable-access-log") == Some(true) {
            self.propose("disable-access-log", "logging.enable-request-log", false);
        }
    }

    fn read_rest(&mut self) {
        for (key, value) in std::mem::take(&mut self.data) {
            let is_on = !["", "false"].contains(&value.as_str());
            if ADMISSION_KEYS.contains(&key) {
                self.remark(Supported, key, "each annotation is judged on its Ingress");
            } else if is_on && (PROTECTIONS.contains(&key) || key.ends_with("-snippet")) {
                self.remark(
                    Refused,
                    key,
                    "has no equivalent, and may restrict access; do without it, or write a Plugin",
                );
            } else if nginx::known().any(|name| name == key) {
                self.remark(
                    Different,
                    key,
                    "is no setting here; put it on the Ingresses that need it, as an annotation",
                );
            } else if ["add-headers", "hide-headers", "proxy-set-headers"].contains(&key) {
                self.remark(Different, key, "has no effect; list a headers Plugin in default-plugins");
            } else {
                self.remark(Different, key, "has no equivalent");
            }
        }
    }
}

fn split(list: &str) -> Vec<String> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
}
