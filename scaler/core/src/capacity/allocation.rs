//! Decides which members of a group are granted its units.
//!
//! Members wait in line in the order in which they came. The first takes free units, then those of idle members, and
//! after `max-wait` those of members that have had their `min-stay`. Nobody passes it, so a member that needs many
//! units cannot be starved by members that need few.

use jiff::Timestamp;
use tidegate_api::{CapacityGroup, Key};

use super::claim::{Claim, QUIET_AFTER};
use crate::engine::View;

/// A member's claim, and what has been decided about it.
#[derive(Clone, Debug, Default)]
pub(super) struct Share {
    pub claim: Claim,
    /// How many instances it may have, once others have made room.
    pub granted: u32,
    /// Its place in line. It is kept until its count has risen, because a busy check may yet undo the grant.
    pub waiting_since: Option<Timestamp>,
    /// Since when it has needed nothing.
    left_at: Option<Timestamp>,
    /// When it last came to the end of the line.
    admitted_at: Option<Timestamp>,
    /// The app that has taken its units.
    pub displaced_by: Option<Key>,
}

impl Share {
    /// A new member keeps what it has, for now.
    pub fn new(claim: Claim) -> Self {
        Self { granted: claim.replicas, claim, ..Self::default() }
    }

    pub fn is_in_line(&self) -> bool {
        self.granted < self.claim.needed
    }

    /// How many of its instances `waiter` cannot displace. A pin does not hold against another Revision of the same
    /// app, or a pinned app that fills its group could never be replaced.
    fn floor_against(&self, waiter: &Claim) -> u32 {
        let yields = waiter.app == self.claim.app && (waiter.has_callers || waiter.is_incoming);
        self.claim.kept.max(if yields { 0 } else { self.claim.pinned })
    }

    fn idle_since(&self) -> Option<Timestamp> {
        self.claim.last_request.max(self.claim.ready_since)
    }
}

pub(super) fn allocate(view: &View, group: &CapacityGroup, shares: &mut [&mut Share]) {
    let mut allocation = Allocation { view, group, shares };
    allocation.release_unwanted();
    allocation.shed_excess();
    if allocation.serve_line() {
        allocation.scale_out();
    }
    // A member that has just been displaced joins the end of the line.
    for share in shares.iter_mut().filter(|share| share.is_in_line()) {
        share.waiting_since.get_or_insert(view.now);
    }
}

struct Allocation<'a, 's> {
    view: &'a View<'a>,
    group: &'a CapacityGroup,
    shares: &'a mut [&'s mut Share],
}

impl Allocation<'_, '_> {
    fn granted_units(&self) -> u64 {
        let units = self.shares.iter().map(|share| u64::from(share.granted) * u64::from(share.claim.units));
        units.fold(0, u64::saturating_add)
    }

    /// Takes back what members no longer want, and keeps the line up to date.
    ///
    /// Callers who give up and retry, as a waiting page does, are absent for a moment each time. So a member keeps a
    /// grant for a moment and its place for `max-wait`, although it displaces nobody while they are absent.
    fn release_unwanted(&mut self) {
        let Self { view, group, .. } = *self;
        for share in self.shares.iter_mut() {
            let Claim { wanted, needed, kept, replicas, .. } = share.claim;
            share.left_at = (needed == 0).then(|| share.left_at.unwrap_or(view.now));
            let left_at = share.left_at.filter(|_| share.waiting_since.is_some());
            let is_served = share.granted.min(replicas) >= needed.max(1);
            if is_served || left_at.is_some_and(|at| view.has_elapsed(at, group.max_wait.max(QUIET_AFTER))) {
                share.waiting_since = None;
            }
            if is_served || left_at.is_none_or(|at| view.has_elapsed(at, QUIET_AFTER)) {
                share.granted = share.granted.min(wanted);
            }
            share.granted = share.granted.max(kept);
            if share.is_in_line() {
                share.waiting_since.get_or_insert(view.now);
            }
            if share.granted >= replicas {
                share.displaced_by = None;
            }
        }
    }

    /// Takes back grants that exceed the group, as after its units were lowered or a displaced member turned out to be
    /// busy. Grants that are not in use yet go first, and pins last.
    fn shed_excess(&mut self) {
        while let excess @ 1.. = self.granted_units().saturating_sub(self.group.units.into()) {
            let removable = self.shares.iter_mut().filter(|share| share.granted > share.claim.kept);
            let Some(share) = removable.min_by_key(|share| {
                let Claim { replicas, pinned, is_in_use, .. } = share.claim;
                (share.granted <= replicas, share.granted <= pinned, is_in_use, share.idle_since())
            }) else {
                return;
            };
            let Claim { replicas, pinned, kept, units, .. } = share.claim;
            let next_step = [replicas, pinned, kept].into_iter().filter(|count| *count < share.granted).max();
            let at_most = share.granted - next_step.unwrap_or(kept);
            share.granted -= excess.div_ceil(units.into()).min(at_most.into()) as u32;
        }
    }

    /// Serves the members in line, and returns whether all that can be served have been.
    fn serve_line(&mut self) -> bool {
        let mut line =
            Vec::from_iter((0..self.shares.len()).filter(|&index| self.shares[index].is_in_line()));
        line.sort_by_key(|&index| self.shares[index].waiting_since);
        for index in line {
            let since = self.shares[index].waiting_since.unwrap_or(self.view.now);
            let (granted, needed) = (self.shares[index].granted, self.shares[index].claim.needed);
            let is_served =
                self.raise(index, needed, |this, holder, left| this.may_displace(holder, left, since));
            if self.shares[index].granted > granted {
                self.shares[index].admitted_at = Some(self.view.now);
            }
            // A member that only pins and busy checks keep out could wait for ever, so it does not hold up the line.
            if !is_served && self.victims_for(index, |_, _, _| true).is_some() {
                return false;
            }
        }
        true
    }

    /// Gives members the further instances that they want. For these, only a member that is well idle is displaced,
    /// since it would otherwise lose its units between any two requests and then wait for `max-wait`.
    fn scale_out(&mut self) {
        for index in 0..self.shares.len() {
            let Claim { wanted, has_callers, .. } = self.shares[index].claim;
            self.raise(index, wanted, |this, holder, _| {
                let is_well_idle = |since| this.view.has_elapsed(since, this.group.min_stay.max(QUIET_AFTER));
                has_callers && !holder.claim.is_in_use && holder.idle_since().is_some_and(is_well_idle)
            });
        }
    }

    /// Whether the holder must give up one of the `left` instances that it is still granted.
    fn may_displace(&self, holder: &Share, left: u32, waiting_since: Timestamp) -> bool {
        let Claim { replicas, needed, ready_since, is_in_use, .. } = holder.claim;
        // A further instance that has not been asked for yet costs nothing to take back.
        if left > replicas.max(needed).max(1) {
            return true;
        }
        if !is_in_use && holder.waiting_since.is_none() {
            // If it became ready after the wait began, its own callers have yet to show whether they have more to ask.
            return ready_since
                .is_none_or(|ready| ready < waiting_since || self.view.has_elapsed(ready, QUIET_AFTER));
        }
        let stay_began =
            ready_since.map(|ready| holder.admitted_at.map_or(ready, |admitted| admitted.max(ready)));
        self.view.has_elapsed(waiting_since, self.group.max_wait)
            && stay_began
                .is_some_and(|began| self.view.has_elapsed(began, self.group.min_stay.max(QUIET_AFTER)))
    }

    /// Raises a member's grant towards `count`, and returns whether it got there.
    fn raise(&mut self, index: usize, count: u32, may_displace: impl Fn(&Self, &Share, u32) -> bool) -> bool {
        loop {
            let free = u64::from(self.group.units).saturating_sub(self.granted_units());
            let share = &mut *self.shares[index];
            let lacking = count.saturating_sub(share.granted);
            share.granted += (free / u64::from(share.claim.units)).min(lacking.into()) as u32;
            if share.granted >= count {
                return true;
            }
            let app = share.claim.app.clone();
            let Some(victims) = self.victims_for(index, &may_displace) else { return false };
            for victim in victims {
                self.shares[victim].granted -= 1;
                self.shares[victim].displaced_by = Some(app.clone());
            }
        }
    }

    /// The members that would each give up an instance to make room for one more of `index`, or `None` if too few may.
    /// Idle members go first, the longest idle first. Among the others, one that has several instances goes first.
    fn victims_for(
        &self,
        index: usize,
        may_displace: impl Fn(&Self, &Share, u32) -> bool,
    ) -> Option<Vec<usize>> {
        let waiter = &self.shares[index].claim;
        let mut lacking =
            self.granted_units().saturating_add(waiter.units.into()).saturating_sub(self.group.units.into());
        let mut left = Vec::from_iter(self.shares.iter().map(|share| share.granted));
        let mut victims = Vec::new();
        while lacking > 0 {
            let candidates = self.shares.iter().enumerate().filter(|(other, share)| {
                *other != index
                    && left[*other] > share.floor_against(waiter)
                    && may_displace(self, share, left[*other])
            });
            let (victim, share) = candidates.min_by_key(|(other, share)| {
                (share.claim.is_in_use, left[*other] == 1, share.idle_since())
            })?;
            left[victim] -= 1;
            lacking = lacking.saturating_sub(share.claim.units.into());
            victims.push(victim);
        }
        Some(victims)
    }
}
