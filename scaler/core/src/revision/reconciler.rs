//! A Revision: how many instances it should have, how to get there safely, and its status.

use tidegate_api::{Admit, Key, Revision};

use super::activity::Activity;
use super::context::Facts;
use super::reserve::Reserved;
use super::{desired_replicas, health, resize, status};
use crate::engine::View;
use crate::model::{Action, Notice, Tier};
use crate::object::conditions::{Reporting, Verdict};
use crate::object::metadata::is_alive;
use crate::replicas::Fleet;

pub(crate) fn plan(
    view: &View,
    key: &Key,
    fleet: &Fleet,
    activity: &mut Activity,
    notices: &mut Vec<Notice>,
) -> Vec<Action> {
    let Some(revision) = view.get::<Revision>(key).filter(|it| is_alive(&it.metadata)) else {
        return Vec::new();
    };
    let Some(workload) = view.workload(key) else {
        let refusal = Verdict::check(revision.validate(None, view.settings())).err();
        return Vec::from_iter(revision.report(status::without_workload(view, revision, refusal)));
    };
    let facts = Facts::gather(view, key, fleet, revision, workload);
    activity.follow(&facts);
    let reserved = Reserved::of(&facts);
    let health = health::assess(&facts, activity, reserved.as_ref().and_then(Reserved::failure));
    let needed = desired_replicas::wanted(&facts, activity, health.record);
    let needed = desired_replicas::within_ownership(&facts, activity, needed);
    let handing_over = reserved.as_ref().is_some_and(|it| it.is_awaited(activity, health.record));
    let wanted = needed.max(facts.replicas().min(handing_over.into()));
    let in_reserve = reserved.as_ref().map_or(0, |it| it.wanted(needed));
    activity.diary.follow(&facts, wanted, health.record);

    let mut actions = Vec::new();
    for (tier, wanted) in [(Tier::Full, wanted), (Tier::Reserved, in_reserve)] {
        let resizing = activity.resizing.entry(tier).or_default();
        actions.extend(resize::plan(&facts, tier, resizing, wanted));
        let Some(message) = workload.tier(tier).and_then(|it| resizing.wrong_victims(it)) else { continue };
        notices.push(Notice {
            about: revision.clone().into(),
            warning: true,
            reason: Notice::WRONG_VICTIM.into(),
            message,
        });
    }
    let reserve = reserved.and_then(|it| it.verdict(in_reserve, health.record));
    actions.extend(revision.report(status::of(&facts, activity, &health, wanted, reserve)));
    actions
}
