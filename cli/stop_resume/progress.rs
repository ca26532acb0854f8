//! Whether a stop or a resume has taken effect.

use tidegate_api::{CLOSED, Summary, keys};

/// How `chosen` has ended up, or else what is still awaited. `found` is its namespace as it is now.
pub(super) fn of(chosen: &Summary, found: &[Summary], off: bool) -> Result<String, String> {
    let Some(it) = found.iter().find(|it| (it.kind(), &it.name) == (chosen.kind(), &chosen.name)) else {
        return Ok("has been deleted".into());
    };
    let owns = |service: &Summary, revision: &Summary| {
        !service.is_revision
            && revision.is_revision
            && revision.labels.get(keys::SERVICE) == Some(&service.name)
    };
    let mut revisions = found.iter().filter(|revision| *revision == it || owns(it, revision));
    let unnoticed = || Err("the scaler has not acted on it yet".into());

    if off {
        let stands_in = |revision: &Summary| it.stop_revision.as_ref() == Some(&revision.name);
        let mut revisions = revisions.filter(|revision| !stands_in(revision));
        return match revisions.find(|revision| revision.stopped.is_none() || revision.instances > 0) {
            _ if it.stopped.is_none() => unnoticed(),
            Some(revision) => Err(format!("{} is still finishing its requests", revision.name)),
            None => Ok("is stopped".into()),
        };
    }
    let lags = |revision: &&Summary| {
        !revision.switched_off && (revision.stopped.is_some() || revision.instances < revision.desired)
    };
    match (&it.stopped, &it.unready) {
        (Some((reason, message)), _) if reason == CLOSED => {
            Ok(format!("is closed by its schedule. {message}"))
        }
        (Some(_), _) if found.iter().any(|service| owns(service, it) && service.stopped.is_some()) => {
            Ok("stays stopped for as long as its Service is".into())
        }
        (Some(_), _) => unnoticed(),
        (None, Some(reason)) => Err(format!("it is not ready ({reason})")),
        (None, None) => match revisions.find(lags) {
            Some(revision) => Err(format!("{} is still starting", revision.name)),
            None => Ok("is ready".into()),
        },
    }
}
