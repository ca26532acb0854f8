//! Errors and warnings about the input, each with its position in a file.

use std::fmt::{self, Write};
use std::path::Path;
use std::sync::Arc;

use tidegate_api::{Finding, Findings};

use crate::node::{Node, Position};

/// Limits how many problems are reported. More would not help the user, and locating each one takes time.
pub(crate) const MAX_REPORTED: usize = 100;

/// How much a diagnostic matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The input is refused.
    Error,
    /// Something does not do what it seems to.
    Warning,
    /// A document was skipped.
    Note,
}

/// One problem, with its file, line, field and fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// How much it matters.
    pub severity: Severity,
    /// The file, as the user named it.
    pub file: Arc<Path>,
    /// Where in the file, unless the whole file is meant.
    pub position: Option<Position>,
    /// The field, the message and the fix. The field and the fix may be empty.
    pub finding: Finding,
}

impl Diagnostic {
    /// An error that no single field is to blame for.
    pub(crate) fn error(
        file: &Path,
        position: Option<Position>,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            severity: Severity::Error,
            file: file.into(),
            position,
            finding: Finding::new("", message, fix),
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Finding { path, message, fix } = &self.finding;
        write!(f, "{}", Printable(&self.file.to_string_lossy()))?;
        if let Some(Position { line, column }) = self.position {
            write!(f, ":{line}:{column}")?;
        }
        f.write_str(match self.severity {
            Severity::Error => ": error: ",
            Severity::Warning => ": warning: ",
            Severity::Note => ": note: ",
        })?;
        if !path.is_empty() {
            write!(f, "{}: ", Printable(path))?;
        }
        write!(f, "{}", Printable(message))?;
        if fix.is_empty() { Ok(()) } else { write!(f, "\n  fix: {}", Printable(fix)) }
    }
}

/// Why the input was refused, with the warnings met on the way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnostics {
    /// The errors, in file order.
    pub errors: Vec<Diagnostic>,
    /// Warnings and notes.
    pub warnings: Vec<Diagnostic>,
}

impl Diagnostics {
    pub(crate) fn push(&mut self, diagnostic: Diagnostic) {
        let list = if diagnostic.severity == Severity::Error { &mut self.errors } else { &mut self.warnings };
        list.push(diagnostic);
    }

    pub(crate) fn add(&mut self, source: &DocumentSource, findings: &Findings) {
        for (severity, found) in
            [(Severity::Error, &findings.errors), (Severity::Warning, &findings.warnings)]
        {
            let mut located: Vec<_> =
                found.iter().take(MAX_REPORTED).map(|finding| source.locate(severity, finding)).collect();
            located.sort_by_key(|diagnostic| diagnostic.position);
            for diagnostic in located {
                self.push(diagnostic);
            }
        }
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(error: Diagnostic) -> Self {
        Self { errors: vec![error], warnings: Vec::new() }
    }
}

/// The errors, one after another.
impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: Vec<_> = self.errors.iter().take(MAX_REPORTED).map(Diagnostic::to_string).collect();
        f.write_str(&shown.join("\n"))?;
        match self.errors.len() - shown.len() {
            0 => Ok(()),
            more => write!(f, "\nand {more} more errors"),
        }
    }
}

impl std::error::Error for Diagnostics {}

/// The document that an object was read from.
#[derive(Clone, Debug)]
pub struct DocumentSource {
    pub(crate) file: Arc<Path>,
    pub(crate) root: Arc<Node>,
}

impl DocumentSource {
    /// The file, as the user named it.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// Where the document starts.
    pub fn position(&self) -> Position {
        self.root.position
    }

    /// Places a finding at its field, or at the nearest parent that the document has.
    pub fn locate(&self, severity: Severity, finding: &Finding) -> Diagnostic {
        let position = Some(self.root.locate(&finding.path));
        Diagnostic { severity, file: self.file.clone(), position, finding: finding.clone() }
    }
}

impl fmt::Display for DocumentSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", Printable(&self.file.to_string_lossy()), self.position().line)
    }
}

/// Displays untrusted text safely: control characters are escaped, and long text is truncated.
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut characters = self.0.chars();
        for c in characters.by_ref().take(500) {
            // These reorder the text around them.
            let is_bidirectional = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || is_bidirectional {
                write!(f, "{}", c.escape_default())?
            } else {
                f.write_char(c)?
            }
        }
        if characters.next().is_some() { f.write_str("...") } else { Ok(()) }
    }
}
