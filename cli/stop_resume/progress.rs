//! Whether a stop or a resume has taken effect, for `--wait`.

use tidegate_api::{CLOSED, Summary, keys};

pub(super) enum Progress {
    /// Nothing more will happen. The text completes a sentence that begins with the object's name.
    Done(String),
    /// The text says what is still awaited.
    Pending(String),
}

/// `current` is what the object's namespace holds now.
pub(super) fn after_stop(selected: &Summary, current: &[Summary]) -> Progress {
    let Some(object) = find_current(selected, current) else { return deleted() };
    if object.stopped.is_none() {
        return not_reconciled();
    }
    // A stopped Service may name a Revision that serves in its place. That one keeps running.
    let is_stop_revision = |revision: &Summary| object.stop_revision.as_ref() == Some(&revision.name);
    let draining = with_its_revisions(object, current)
        .filter(|revision| !is_stop_revision(revision))
        .find(|revision| revision.stopped.is_none() || revision.instances > 0);
    match draining {
        Some(revision) => Progress::Pending(format!("{} is still finishing its requests", revision.name)),
        None => Progress::Done("is stopped".into()),
    }
}

/// `current` is what the object's namespace holds now.
pub(super) fn after_resume(selected: &Summary, current: &[Summary]) -> Progress {
    let Some(object) = find_current(selected, current) else { return deleted() };
    if let Some((reason, message)) = &object.stopped {
        if reason == CLOSED {
            return Progress::Done(format!("is closed by its schedule. {message}"));
        }
        if current.iter().any(|service| owns(service, object) && service.stopped.is_some()) {
            return Progress::Done("stays stopped for as long as its Service is".into());
        }
        return not_reconciled();
    }
    if let Some(reason) = &object.unready {
        return Progress::Pending(format!("it is not ready ({reason})"));
    }
    // A Revision that was itself stopped by hand stays stopped when its Service resumes.
    let starting = with_its_revisions(object, current)
        .filter(|revision| !revision.switched_off)
        .find(|revision| revision.stopped.is_some() || revision.instances < revision.desired);
    match starting {
        Some(revision) => Progress::Pending(format!("{} is still starting", revision.name)),
        None => Progress::Done("is ready".into()),
    }
}

fn find_current<'a>(selected: &Summary, current: &'a [Summary]) -> Option<&'a Summary> {
    current.iter().find(|object| object.kind() == selected.kind() && object.name == selected.name)
}

/// The object itself and, if it is a Service, its Revisions.
fn with_its_revisions<'a>(object: &'a Summary, current: &'a [Summary]) -> impl Iterator<Item = &'a Summary> {
    current.iter().filter(move |other| *other == object || owns(object, other))
}

fn owns(service: &Summary, revision: &Summary) -> bool {
    !service.is_revision && revision.is_revision && revision.labels.get(keys::SERVICE) == Some(&service.name)
}

fn deleted() -> Progress {
    Progress::Done("has been deleted".into())
}

fn not_reconciled() -> Progress {
    Progress::Pending("the scaler has not acted on it yet".into())
}
