//! The errors and warnings that validation finds in an object or the settings.

use std::fmt;

/// One error or warning: where it is, what is wrong and how to fix it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Finding {
    /// The field, such as `spec.traffic[0].percent` or `metadata.annotations[tidegate.dev/max-held]`.
    pub path: String,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub fix: String,
}

impl Finding {
    /// From the message of a condition or an Event, whose last sentence or clause is the fix.
    pub fn from_sentences(path: impl Into<String>, text: &str) -> Self {
        let text = text.trim_end_matches('.');
        let (message, fix) =
            text.rsplit_once(". ").or_else(|| text.rsplit_once("; ")).unwrap_or((text, "correct it"));
        let mut letters = fix.chars();
        Self::new(
            path,
            message,
            letters.next().into_iter().flat_map(char::to_lowercase).chain(letters).collect::<String>(),
        )
    }

    /// Creates a finding for the field at `path`.
    pub fn new(path: impl Into<String>, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into(), fix: fix.into() }
    }

    /// The finding as `path: message; fix` and a final stop, for a condition or an Event.
    pub fn sentence(&self) -> String {
        let stop = if self.fix.ends_with(['.', '?']) { "" } else { "." };
        format!("{}: {}; {}{stop}", self.path, self.message, self.fix)
    }
}

/// Knative's layout, `message: path` with advice on the next line, which its clients and tests look for.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}\n{}", self.message, self.path, self.fix)
    }
}

/// Everything that validation found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    /// Problems for which the input is refused.
    pub errors: Vec<Finding>,
    /// Parts of the input that are accepted, but do not do what they seem to.
    pub warnings: Vec<Finding>,
}

impl Findings {
    /// Whether the input is accepted.
    pub fn is_ok(&self) -> bool {
        self.errors.is_empty()
    }

    /// Adds an error, which refuses the input.
    pub fn error(&mut self, path: impl Into<String>, message: impl Into<String>, fix: impl Into<String>) {
        self.errors.push(Finding::new(path, message, fix));
    }

    /// Adds a warning, which does not refuse the input.
    pub fn warn(&mut self, path: impl Into<String>, message: impl Into<String>, fix: impl Into<String>) {
        self.warnings.push(Finding::new(path, message, fix));
    }

    /// Refuses `value`, and names what is `expected` in its place.
    pub(crate) fn invalid(&mut self, path: impl Into<String>, value: impl fmt::Debug, expected: &str) {
        self.error(path, format!("invalid value {value:?}"), format!("use {expected}"));
    }
}

/// The errors, one after another.
impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.errors.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Findings {}

/// Suggests a correction for a typo: the known word that is closest to `typed`, if any is close.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let normalize = |word: &str| word.replace(['-', '_'], "").to_ascii_lowercase();
    let typed = normalize(typed);
    let max_distance = (typed.len() / 3).clamp(1, 3);
    let scored = known.into_iter().filter_map(|word| {
        let candidate = normalize(word);
        let near = candidate.len().abs_diff(typed.len()) <= max_distance;
        near.then(|| (strsim::osa_distance(&typed, &candidate), word))
    });
    scored.min().filter(|(distance, _)| *distance <= max_distance).map(|(_, word)| word)
}
