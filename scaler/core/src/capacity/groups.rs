//! The leader's record of every group's members. It keeps their instances within the units.
//!
//! A grant is only a promise. A member's count may rise once the instances that had to go are gone, and once no write
//! that raises another member's count can still land. A new leader does not know what its predecessor has sent, so it
//! fences every member before it raises any. That also proves that its view of their counts is current.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{CapacityGroup, Key};

use super::allocation::{Share, allocate};
use super::claim::{Allowance, Claim};
use super::explain;
use crate::engine::{Reconciler, Task, View};

/// A member whose fence keeps failing does not hold up its group for longer.
const FENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// The instances of a deleted Revision are no longer reported. They are taken to exit within this time.
const DEPARTURE_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct CapacityGroups {
    groups: BTreeMap<String, Group>,
    /// No other scaler can have led, so there is nothing to fence at first.
    is_alone: bool,
    /// The tasks that must run because of what other tasks have recorded here.
    pub due: Vec<Task>,
}

#[derive(Debug, Default)]
struct Group {
    /// The settings with which it was last allocated.
    config: Option<CapacityGroup>,
    members: BTreeMap<Key, Member>,
    /// When members left that still had instances, with the units of those.
    departures: Vec<(Timestamp, u64)>,
}

#[derive(Debug)]
struct Member {
    share: Share,
    allowance: Allowance,
    /// The highest count that it may have asked for at the present version of its scale.
    in_flight: u32,
    inherited_writes: InheritedWrites,
    /// When its reconciler last gave way to the group's task, and whether it still waits for that.
    deferred: Option<(Timestamp, bool)>,
}

/// What is known of the writes that an earlier leader sent for a member.
#[derive(Clone, Copy, Debug, PartialEq)]
enum InheritedWrites {
    Unknown,
    FencingSince(Timestamp),
    Fenced,
}

impl CapacityGroups {
    pub fn new(is_alone: bool) -> Self {
        Self { is_alone, ..Self::default() }
    }

    /// Records a Revision's claim. Returns `None` if it asks for more, and the group has yet to consider that. The
    /// Revision's reconciler then runs again in the same step.
    pub fn claim(&mut self, view: &View, name: &str, key: &Key, claim: Claim) -> Option<Allowance> {
        let is_new = !self.groups.get(name).is_some_and(|group| group.members.contains_key(key));
        if is_new {
            self.leave(key, view.now);
        }
        let group = self.groups.entry(name.into()).or_default();
        let member =
            group.members.entry(key.clone()).or_insert_with(|| Member::new(claim.clone(), self.is_alone));
        if is_new
            || member.share.claim != claim
            || group.config.as_ref() != view.settings().capacity_groups.get(name)
        {
            self.due.push(group_task(name));
        }
        let old = std::mem::replace(&mut member.share.claim, claim);
        let claim = &member.share.claim;
        if old.version != claim.version {
            member.in_flight = 0;
            member.allowance.must_fence = false;
        }
        // The instances that a lower count removes hold their units until they are gone.
        let has_shrunk = claim.replicas < old.replicas;
        if has_shrunk {
            member.allowance.ceiling = member.allowance.ceiling.min(claim.replicas);
        }
        let asks_for_more = claim.wanted > member.allowance.ceiling
            && (is_new || has_shrunk || claim.wanted > old.wanted || claim.needed > old.needed);
        if asks_for_more && member.deferred.is_none_or(|(at, _)| at != view.now) {
            member.deferred = Some((view.now, true));
            return None;
        }
        member.in_flight = member.in_flight.max(member.allowance.ceiling.min(claim.wanted));
        Some(member.allowance.clone())
    }

    /// Records that a Revision is in no group.
    pub fn leave(&mut self, key: &Key, now: Timestamp) {
        for (name, group) in &mut self.groups {
            if let Some(member) = group.members.remove(key) {
                group.departures.push((now, member.occupied_units()));
                self.due.push(group_task(name));
            }
        }
    }

    pub fn on_fenced(&mut self, key: &Key) {
        for (name, group) in &mut self.groups {
            if let Some(member) = group.members.get_mut(key) {
                member.inherited_writes = InheritedWrites::Fenced;
                self.due.push(group_task(name));
            }
        }
    }

    /// The task of one group. It queues the members whose allowance changes.
    pub fn reconcile(&mut self, view: &View, name: &str) {
        let Some((group, config)) = self.groups.get_mut(name).zip(view.settings().capacity_groups.get(name))
        else {
            self.groups.remove(name);
            return;
        };
        group.config = Some(config.clone());
        group.departures.retain(|(at, units)| *units > 0 && !view.has_elapsed(*at, DEPARTURE_TIME));
        allocate(
            view,
            config,
            &mut Vec::from_iter(group.members.values_mut().map(|member| &mut member.share)),
        );

        let before = Vec::from_iter(group.members.values().map(|member| member.allowance.clone()));
        group.set_ceilings(view, config.units);
        group.describe(name);
        for ((key, member), before) in group.members.iter_mut().zip(before) {
            let was_deferred = member.deferred.as_mut().is_some_and(|(_, waits)| std::mem::take(waits));
            if was_deferred || member.allowance != before {
                self.due.push((Reconciler::Revision, key.clone()));
            }
        }
    }
}

impl Group {
    fn set_ceilings(&mut self, view: &View, units: u32) {
        for member in self.members.values_mut() {
            member.allowance.ceiling =
                member.share.granted.min(member.allowance.ceiling.max(member.share.claim.replicas));
        }
        let would_rise = self.members.values().any(|member| member.share.granted > member.allowance.ceiling);
        let mut is_fenced = true;
        for member in self.members.values_mut() {
            let is_fencing = would_rise && member.needs_first_fence(view);
            let is_revoked = member.in_flight > member.allowance.ceiling.max(member.share.claim.replicas);
            member.allowance.must_fence = is_fencing || is_revoked;
            is_fenced &= !is_fencing;
        }
        if !is_fenced {
            return;
        }

        let departed = self.departures.iter().map(|(_, units)| *units);
        let occupied =
            self.members.values().map(Member::occupied_units).chain(departed).fold(0, u64::saturating_add);
        let mut free = u64::from(units).saturating_sub(occupied);
        let mut rising = Vec::from_iter(self.members.values_mut());
        rising.sort_by_key(|member| (member.share.waiting_since.is_none(), member.share.waiting_since));
        for member in rising {
            let (has, units) = (member.instances(), u64::from(member.share.claim.units));
            let lacking = u64::from(member.share.granted.saturating_sub(has));
            let more = (free / units).min(lacking);
            // What it still lacks is kept from later members too, or they could take each unit as it comes free.
            free = free.saturating_sub(lacking * units);
            member.allowance.ceiling = member.share.granted.min(has + more as u32);
        }
    }

    /// Fills in the parts of each allowance that do not bear on the count.
    fn describe(&mut self, name: &str) {
        let is_contested = self.members.values().any(|member| member.share.is_in_line());
        let shares = Vec::from_iter(self.members.iter().map(|(key, member)| explain::Entry {
            revision: key,
            share: &member.share,
            holds_units: member.occupied_units() > 0,
        }));
        let waiting = Vec::from_iter(self.members.values().enumerate().map(|(index, member)| {
            (member.share.claim.needed > member.allowance.ceiling)
                .then(|| explain::waiting(name, &shares, index))
        }));
        for (member, waiting) in self.members.values_mut().zip(waiting) {
            let Share { claim, displaced_by, .. } = &member.share;
            member.allowance.waiting = waiting;
            member.allowance.is_contested = is_contested && claim.replicas > 0;
            member.allowance.displaced_by =
                displaced_by.as_ref().map(|other| explain::name(other, &claim.app));
        }
    }
}

impl Member {
    fn new(claim: Claim, is_alone: bool) -> Self {
        Self {
            allowance: Allowance { ceiling: claim.replicas, ..Allowance::default() },
            share: Share::new(claim),
            in_flight: 0,
            inherited_writes: if is_alone { InheritedWrites::Fenced } else { InheritedWrites::Unknown },
            deferred: None,
        }
    }

    /// The count that it has or may be about to have.
    fn instances(&self) -> u32 {
        self.share.claim.replicas.max(self.in_flight).max(self.allowance.ceiling)
    }

    fn occupied_units(&self) -> u64 {
        u64::from(self.instances().saturating_add(self.share.claim.leaving))
            * u64::from(self.share.claim.units)
    }

    fn needs_first_fence(&mut self, view: &View) -> bool {
        if self.share.claim.is_dormant || self.share.claim.version.is_none() {
            return false;
        }
        if self.inherited_writes == InheritedWrites::Unknown {
            self.inherited_writes = InheritedWrites::FencingSince(view.now);
        }
        matches!(self.inherited_writes, InheritedWrites::FencingSince(since) if !view.has_elapsed(since, FENCE_TIMEOUT))
    }
}

fn group_task(name: &str) -> Task {
    (Reconciler::CapacityGroup, Key::new("", name))
}
