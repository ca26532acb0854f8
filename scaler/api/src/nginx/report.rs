//! How far Tidegate supports an annotation, and what its owner is told.

/// How far Tidegate supports an annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SupportLevel {
    /// The annotation works as it does in ingress-nginx.
    Supported,
    /// The annotation works, with the difference that the note describes.
    Different,
    /// The annotation is ignored.
    NoEffect,
    /// The route is closed, because it cannot be protected as asked.
    Blocks,
}

/// The result of checking one annotation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AnnotationReport {
    /// The annotation's key, with its prefix.
    pub annotation: String,
    /// How far the annotation is supported.
    pub standing: SupportLevel,
    /// Why, and what to do. Empty if it is supported.
    pub note: String,
}

impl AnnotationReport {
    /// The message to show the user, if the annotation is ignored or blocks the route.
    pub fn problem(&self) -> Option<String> {
        match self.standing {
            SupportLevel::Supported | SupportLevel::Different => None,
            SupportLevel::NoEffect => Some(format!("has no effect: {}", self.note)),
            SupportLevel::Blocks => Some(format!("blocks the route: {}", self.note)),
        }
    }
}
