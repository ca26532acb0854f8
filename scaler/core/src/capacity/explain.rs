//! Says who is in the way of a member that waits.

use tidegate_api::Key;

use super::allocation::Share;
use crate::text::pluralize;

const MAX_HOLDERS_NAMED: usize = 8;

pub(super) struct Entry<'a> {
    pub revision: &'a Key,
    pub share: &'a Share,
    pub holds_units: bool,
}

/// The text goes into a condition, so it has nothing that changes with each request.
pub(super) fn waiting(group: &str, entries: &[Entry], index: usize) -> String {
    let own = entries[index].share;
    let holders = entries.iter().enumerate().filter(|(other, entry)| *other != index && entry.holds_units);
    let holders =
        Vec::from_iter(holders.take(MAX_HOLDERS_NAMED).map(|(_, entry)| holder(entry, &own.claim.app)));
    let mut text =
        format!("It waits for {} of the capacity group {group}", pluralize(own.claim.units, "unit"));
    if !holders.is_empty() {
        text += &format!(", held by {}", holders.join(" and "));
    }
    let is_ahead = |entry: &&Entry| entry.share.is_in_line() && entry.share.waiting_since < own.waiting_since;
    match entries.iter().filter(is_ahead).count() {
        0 => text + ".",
        ahead => format!("{text}. It is behind {} in line.", pluralize(ahead as u32, "other")),
    }
}

fn holder(Entry { revision, share, .. }: &Entry, viewer: &Key) -> String {
    let claim = &share.claim;
    let name = if claim.app == *viewer { revision.name.clone() } else { name(&claim.app, viewer) };
    match share.granted {
        0 => format!("{name} (leaving)"),
        granted if granted <= claim.pinned => format!("{name} (pinned by its min-scale)"),
        granted if granted <= claim.kept => format!("{name} (kept by its busy check or its own autoscaler)"),
        _ => name,
    }
}

/// An app's name, with its namespace if that is not the viewer's.
pub(super) fn name(app: &Key, viewer: &Key) -> String {
    if app.namespace == viewer.namespace { app.name.clone() } else { app.to_string() }
}
