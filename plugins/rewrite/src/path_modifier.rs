//! How the configs of `rewrite` and `redirect` describe a change to the path.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidegate_plugin::{ConfigError, path};
use tidegate_proto::{PathEdit, Pattern};

use crate::editor::PathEditor;

/// A change to the path. The query is kept. Use one of the three `replace` keys.
#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct PathModifier {
    /// The new path.
    pub replace_full_path: Option<String>,
    /// The leading segments that `replacePrefixMatch` replaces. By default they are `/`, so that it adds a prefix.
    pub prefix: Option<String>,
    /// What takes the place of `prefix`.
    pub replace_prefix_match: Option<String>,
    /// A regular expression that is matched against the decoded path.
    pub regex: Option<String>,
    /// The whole new path, in which `$1` to `$9` are the groups of `regex`.
    pub replace_regex_match: Option<String>,
    /// Whether a path that `prefix` or `regex` does not match is changed too, as if they had matched nothing of it.
    #[serde(default)]
    pub include_unmatched: bool,
}

impl PathModifier {
    /// Checks it as the config's field `path`. This compiles its regular expression.
    pub fn validate(&self) -> Result<(), ConfigError> {
        match self.edit()? {
            PathEdit::Whole(new_path) => check_path("path.replaceFullPath", &new_path),
            PathEdit::Prefix(prefix, replacement) => {
                check_path("path.prefix", &prefix)?;
                if replacement.is_empty() {
                    Ok(())
                } else {
                    check_path("path.replacePrefixMatch", &replacement)
                }
            }
            PathEdit::Pattern(regex, template) => {
                if let Err(error) = Pattern::measure(&regex) {
                    return Err(ConfigError::new(
                        "path.regex",
                        error.to_string(),
                        "use a simpler regular expression",
                    ));
                }
                check_path("path.replaceRegexMatch", &template)
            }
        }
    }

    /// An editor that compiles the regular expression when it is first needed.
    pub fn editor(&self) -> Result<PathEditor, ConfigError> {
        let editor = PathEditor::lazy(&self.edit()?);
        Ok(if self.include_unmatched { editor } else { editor.skipping_unmatched() })
    }

    fn edit(&self) -> Result<PathEdit, ConfigError> {
        let replacements = (&self.replace_full_path, &self.replace_prefix_match, &self.replace_regex_match);
        match (replacements, &self.prefix, &self.regex) {
            ((Some(new_path), None, None), None, None) => Ok(PathEdit::Whole(new_path.clone())),
            ((None, Some(replacement), None), prefix, None) => {
                Ok(PathEdit::Prefix(prefix.as_deref().unwrap_or("/").into(), replacement.clone()))
            }
            ((None, None, Some(template)), None, Some(regex)) => {
                Ok(PathEdit::Pattern(regex.clone(), template.clone()))
            }
            _ => {
                let fix = "use replaceFullPath alone, prefix with replacePrefixMatch, or regex with replaceRegexMatch";
                Err(ConfigError::new("path", "its keys do not make one change", fix))
            }
        }
    }
}

/// An edit comes from a rule that has already matched the path, so it applies to every request.
impl From<&PathEdit> for PathModifier {
    fn from(edit: &PathEdit) -> Self {
        let mut modifier = Self { include_unmatched: true, ..Self::default() };
        match edit.clone() {
            PathEdit::Whole(new_path) => modifier.replace_full_path = Some(new_path),
            PathEdit::Prefix(prefix, replacement) => {
                modifier.prefix = Some(prefix);
                modifier.replace_prefix_match = Some(replacement);
            }
            PathEdit::Pattern(regex, template) => {
                modifier.regex = Some(regex);
                modifier.replace_regex_match = Some(template);
            }
        }
        modifier
    }
}

fn check_path(field: &str, text: &str) -> Result<(), ConfigError> {
    let is_encoded = text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
    if !text.starts_with('/')
        || !is_encoded
        || path::resolve(text.split('?').next().unwrap_or(text)) != Ok(None)
    {
        let fix = "start it with /, percent-encode spaces and the like, and use no . or .. segments";
        return Err(ConfigError::new(field, format!("{text:?} is not a path"), fix));
    }
    Ok(())
}
