//! A mistake is reported once, on its own line, with its field and a fix.

use crate::{SHOP, load_bytes, parse};

/// Replaces `from` with `to`, and expects one error on that line whose text has all of `words`.
#[track_caller]
fn assert_reported(from: &str, to: &str, words: &[&str]) {
    let line = SHOP[..SHOP.find(from).unwrap()].matches('\n').count() + 1 + to.matches('\n').count();
    for line_end in ["\n", "\r\n"] {
        let refusal = parse(&SHOP.replacen(from, to, 1).replace('\n', line_end)).unwrap_err();
        let text = refusal.to_string();
        assert_eq!(refusal.errors.len(), 1, "{text}");
        assert!(text.starts_with(&format!("shop.yaml:{line}:")), "line {line}: {text}");
        assert!(words.iter().all(|word| text.contains(word)), "{words:?}: {text}");
    }
}

#[test]
fn a_misspelt_field_is_found_at_any_depth() {
    assert_reported("  labels: &", "  lables: &", &["metadata.lables", "\"labels\""]);
    assert_reported("containerConcurrency", "container_concurrency", &["\"containerConcurrency\""]);
    assert_reported("path: /ready", "pth: /ready", &["containers[0].readinessProbe.httpGet.pth", "\"path\""]);
    assert_reported("percent", "precent", &["spec.traffic[0].precent", "\"percent\""]);
    assert_reported("stringData", "stringdata", &["\"stringData\""]);
    assert_reported("apiVersion", "apiversion", &["\"apiVersion\""]);
}

#[test]
fn the_error_for_a_misplaced_field_says_where_it_belongs() {
    assert_reported("args: [--title, Café]", "timeoutSeconds: 5", &["at spec.template.spec.timeoutSeconds"]);
}

#[test]
fn a_typo_in_the_kind_is_not_skipped_as_an_unrelated_resource() {
    assert_reported("kind: Service", "kind: Servce", &["\"Service\""]);
    assert_reported("kind: Secret", "kind: secret", &["\"Secret\""]);
    for version in ["v1", "serving.knative.dev/v1alpha1", "serving.knative.io/v1", "serving.knative.dev"] {
        assert_reported("serving.knative.dev/v1", version, &["use serving.knative.dev/v1"]);
    }
}

#[test]
fn a_value_of_the_wrong_type_is_explained() {
    assert_reported("\"1\"", "1", &["annotations[autoscaling.knative.dev/minScale]", "quotes"]);
    assert_reported("\"on\"", "on", &["env[0].value", "boolean", "quotes"]);
    assert_reported("3000", "\"3000\"", &["containerPort", "no quotes"]);
    assert_reported("3000", "3000000000", &["containerPort", "2147483647"]);
    assert_reported("[--title, Café]", "--title", &["args", "expected a list"]);
    assert_reported("b25l", "not base64!", &["data.first", "stringData"]);
}

#[test]
fn a_broken_rule_points_at_its_field() {
    assert_reported("30s", "3s", &["annotations[autoscaling.knative.dev/window]", "6s to 1h"]);
    assert_reported("name: MODE", "name: PORT", &["env[0].name", "containerPort"]);
    assert_reported("name: shop", "name: Shop", &["metadata.name", "lower-case"]);
}

#[test]
fn bad_syntax_is_explained() {
    assert_reported("  name: shop", "\tname: shop", &["spaces"]);
    assert_reported("tier: web", "tier: web\n        tier: api", &["\"tier\" appears twice"]);
    assert_reported("example.com/shop:1.2", "{{ .Values.image }}", &["render the template"]);
    assert_reported("tier: web", "tier: !Ref web", &["!Ref"]);
}

#[test]
fn what_pasting_from_a_web_page_adds_is_named() {
    assert!(parse(&format!("```yaml\n{SHOP}```\n")).unwrap_err().to_string().contains("Markdown"));
    let refusal = parse(&SHOP.replacen("apiVersion: ", "apiVersion:\u{a0}", 1)).unwrap_err().to_string();
    assert!(refusal.contains("no-break space"), "{refusal}");
}

#[test]
fn a_duplicate_object_names_both_places() {
    let text = parse(&format!("{SHOP}---\n{SHOP}")).unwrap_err().to_string();
    assert!(
        text.contains("shop.yaml:56:3") && text.contains("default/shop is already declared at shop.yaml:1"),
        "{text}"
    );
}

#[test]
fn text_in_another_encoding_is_refused_at_its_first_bad_byte() {
    let latin1: Vec<u8> = SHOP.chars().map(|c| c as u8).collect();
    assert!(load_bytes(&latin1).unwrap_err().to_string().contains(":20:30: error: not UTF-8"));
    assert!(load_bytes(SHOP.replace("---", "\0").as_bytes()).unwrap_err().to_string().contains(":43:1:"));
}

#[test]
fn neither_secrets_nor_control_characters_reach_the_terminal() {
    assert!(
        !parse(&SHOP.replace("second: two", "second: 987654")).unwrap_err().to_string().contains("987654")
    );
    assert!(!parse(&SHOP.replace("stringData", r#""\e[2J""#)).unwrap_err().to_string().contains('\x1b'));
}

#[test]
fn a_bad_setting_names_its_line() {
    let parse = |text| tidegate_manifest::parse_settings(text, "settings.yaml");
    let text = parse("domain: example.com\nkubernetes.podspec-hostpid: perhaps\n").unwrap_err().to_string();
    assert!(text.starts_with("settings.yaml:2:1: error: kubernetes.podspec-hostpid"), "{text}");
    assert_eq!(parse("# nothing yet\n"), Ok(Default::default()));
}

#[test]
fn a_misspelt_kind_of_route_is_an_error_and_a_kind_that_is_not_ours_is_none() {
    let parse = |group: &str, kind: &str| {
        let text = format!("apiVersion: {group}networking.k8s.io/v1\nkind: {kind}\nmetadata: {{name: web}}");
        tidegate_manifest::parse(&text, "web.yaml", &tidegate_api::Settings::default())
            .err()
            .map(|errors| errors.to_string())
    };
    for (group, kind, meant) in
        [("", "Ingres", "Ingress"), ("", "INGRESS", "Ingress"), ("gateway.", "HttpRoute", "HTTPRoute")]
    {
        assert!(parse(group, kind).unwrap().contains(&format!("did you mean {meant:?}")), "{kind}");
    }
    for (group, kind) in [("", "NetworkPolicy"), ("", "IPAddress"), ("gateway.", "UDPRoute")] {
        assert_eq!(parse(group, kind), None, "{kind}");
    }
}
