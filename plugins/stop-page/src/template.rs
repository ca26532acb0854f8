//! Fills in the variables of a page.

use crate::format::Format;

/// Replaces each `{{name}}` that `value_of` knows, escaped for `format`. A value is never read as a template.
pub(crate) fn fill(template: &str, format: Format, value_of: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = template.split("{{");
    let mut page = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once("}}").and_then(|(name, rest)| Some((value_of(name.trim())?, rest))) {
            Some((value, rest)) => page.extend([&escape(&value, format), rest]),
            None => page.extend(["{{", piece]),
        }
    }
    page
}

fn escape(text: &str, format: Format) -> String {
    match format {
        Format::Html => {
            let entity = |c| match c {
                '&' => "&amp;".into(),
                '<' => "&lt;".into(),
                '>' => "&gt;".into(),
                '"' => "&quot;".into(),
                // The last two would end a string in a script.
                '\'' | '`' | '\\' => format!("&#{};", u32::from(c)),
                _ => c.to_string(),
            };
            text.chars().map(entity).collect()
        }
        Format::Json => {
            let quoted = serde_json::Value::from(text).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        }
        Format::Text | Format::Grpc => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_text_and_unknown_names_stay_as_written() {
        let filled =
            |format| fill("{{ a }}|{{b}}|{{", format, |name| (name == "a").then(|| "<'\"\\{{a}}".into()));
        assert_eq!(filled(Format::Html), "&lt;&#39;&quot;&#92;{{a}}|{{b}}|{{");
        assert_eq!(filled(Format::Json), r#"<'\"\\{{a}}|{{b}}|{{"#);
        assert_eq!(filled(Format::Text), r#"<'"\{{a}}|{{b}}|{{"#);
    }
}
