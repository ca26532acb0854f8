//! Who should have a pool's slots next. The [ledger](super::ledger) makes sure that it is safe to ask.
//!
//! Free slots go to those who wait. If that is not enough, idle slots are recalled, and then busy
//! ones for fairness. A recalled slot is handed on in a later round, once it is reported free.

use std::cmp::{Ordering, Reverse};
use std::time::Duration;

/// One gateway that is listening. The lists have an entry for each usable instance.
#[derive(Clone, Debug, Default)]
pub(super) struct Share {
    /// What it has or still uses, whichever is more; afterwards, what it is to have.
    pub slots: Vec<u32>,
    pub running: Vec<u32>,
    pub held: u32,
    /// How long its first held request has waited.
    pub waited: Duration,
}

/// Hands out the `free` slots of each instance, and recalls others.
pub(super) fn allocate(shares: &mut [Share], mut free: Vec<u32>) {
    let mut wants: Vec<u32> = shares.iter().map(|share| share.held).collect();
    while let Some(instance) = with_most_room(&free) {
        let neediest =
            (0..shares.len()).filter(|&at| wants[at] > 0).min_by(|&a, &b| shares[a].priority(&shares[b]));
        let emptiest =
            || (0..shares.len()).min_by_key(|&at| (shares[at].slots[instance], shares[at].total()));
        let Some(at) = neediest.or_else(emptiest) else { return };
        shares[at].slots[instance] += 1;
        wants[at] = wants[at].saturating_sub(1);
        free[instance] -= 1;
    }

    let wanted = wants.iter().fold(0_u32, |sum, want| sum.saturating_add(*want));
    if recall_idle(shares, wanted) == 0 {
        let waiting: Vec<&Share> =
            shares.iter().zip(&wants).filter(|(_, want)| **want > 0).map(|pair| pair.0).collect();
        let yields: Vec<bool> =
            shares.iter().map(|share| waiting.iter().any(|waiter| waiter.outranks(share))).collect();
        for (share, _) in shares.iter_mut().zip(yields).filter(|(_, yields)| *yields) {
            share.recall_busy();
        }
    }
}

/// Takes back slots of an instance that has more out than its limit, idle ones first.
pub(super) fn recall_excess(shares: &mut [Share], instance: usize, excess: u32) {
    for _ in 0..excess {
        let holders = shares.iter_mut().filter(|share| share.slots[instance] > 0);
        let idlest =
            holders.max_by_key(|share| share.slots[instance].saturating_sub(share.running[instance]));
        let Some(share) = idlest else { return };
        share.slots[instance] -= 1;
    }
}

fn with_most_room(room: &[u32]) -> Option<usize> {
    (0..room.len()).filter(|&instance| room[instance] > 0).min_by_key(|&instance| Reverse(room[instance]))
}

/// Returns how many it recalled.
fn recall_idle(shares: &mut [Share], wanted: u32) -> u32 {
    let mut recalled = 0;
    for share in shares.iter_mut().filter(|share| share.held == 0) {
        if recalled >= wanted {
            break;
        }
        let mut idle: Vec<u32> =
            share.slots.iter().zip(&share.running).map(|(a, b)| a.saturating_sub(*b)).collect();
        // Taking half at once spares a growing load a round trip for each further request.
        for _ in 0..(wanted - recalled).max(idle.iter().sum::<u32>() / 2) {
            let Some(instance) = with_most_room(&idle) else { break };
            idle[instance] -= 1;
            share.slots[instance] -= 1;
            recalled += 1;
        }
    }
    recalled
}

impl Share {
    fn total(&self) -> u64 {
        self.slots.iter().copied().map(u64::from).sum()
    }

    fn demand(&self) -> u64 {
        self.running.iter().chain([&self.held]).copied().map(u64::from).sum()
    }

    /// Who gets the next free slot: first those with none, then the least served for their demand.
    fn priority(&self, other: &Self) -> Ordering {
        let by_share = match (self.total(), other.total()) {
            (0, 0) => Ordering::Equal,
            (0, _) => Ordering::Less,
            (_, 0) => Ordering::Greater,
            (mine, theirs) => ((mine + 1) * other.demand()).cmp(&((theirs + 1) * self.demand())),
        };
        by_share.then(other.waited.cmp(&self.waited))
    }

    /// Whether `holder` owes it a busy slot. Moving one idles it briefly, so fair shares are left alone.
    fn outranks(&self, holder: &Self) -> bool {
        match (self.total(), holder.total()) {
            (_, 0) => false,
            (0, 1) => holder.held == 0 || self.waited > holder.waited,
            (0, _) => true,
            (mine, theirs) => (mine + 1) * holder.demand() <= (theirs - 1) * self.demand(),
        }
    }

    /// One on each instance, since nobody knows which request will end first. A slot that has not
    /// started a request yet stays.
    fn recall_busy(&mut self) {
        for (slots, running) in self.slots.iter_mut().zip(&self.running) {
            if (1..=*running).contains(slots) {
                *slots -= 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn share<const N: usize>(slots: [u32; N], running: [u32; N], held: u32, waited: u64) -> Share {
        Share { slots: slots.into(), running: running.into(), held, waited: Duration::from_millis(waited) }
    }

    fn allocated<const N: usize>(mut shares: [Share; N], free: &[u32]) -> [Vec<u32>; N] {
        allocate(&mut shares, free.into());
        shares.map(|share| share.slots)
    }

    #[test]
    fn spare_slots_are_spread_over_gateways_and_instances() {
        let idle = share([0, 0], [0, 0], 0, 0);
        assert_eq!(allocated([idle.clone(), idle.clone()], &[4, 4]), [[2, 2], [2, 2]]);
        assert_eq!(allocated([idle.clone(), idle], &[1, 1]), [[1, 0], [0, 1]]);
    }

    #[test]
    fn a_scarce_slot_goes_to_the_oldest_waiter_and_is_not_recalled_before_use() {
        let shares = [share([0], [0], 9, 10), share([0], [0], 1, 30), share([0], [0], 1, 20)];
        assert_eq!(allocated(shares, &[1]), [[0], [1], [0]]);
    }

    #[test]
    fn an_idle_slot_is_recalled_for_a_gateway_that_waits() {
        let shares = [share([1, 0], [1, 0], 1, 5), share([0, 1], [0, 0], 0, 0)];
        assert_eq!(allocated(shares, &[0, 0]), [[1, 0], [0, 0]]);
    }

    #[test]
    fn a_busy_slot_is_recalled_only_for_an_older_waiter() {
        assert_eq!(allocated([share([1], [1], 3, 10), share([0], [0], 1, 20)], &[0]), [[0], [0]]);
        assert_eq!(allocated([share([1], [1], 3, 30), share([0], [0], 1, 20)], &[0]), [[1], [0]]);
    }

    #[test]
    fn fair_shares_stay_where_they_are() {
        let shares = [share([1, 0], [1, 0], 6, 90), share([0, 1], [0, 1], 1, 10)];
        assert_eq!(allocated(shares, &[0, 0]), [[1, 0], [0, 1]]);
    }

    #[test]
    fn shares_follow_demand() {
        assert_eq!(allocated([share([5], [5], 40, 90), share([5], [5], 1, 10)], &[0]), [[5], [4]]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn no_slot_is_made_up_or_passed_straight_from_one_gateway_to_another(
            gateways in prop::collection::vec((any::<[u8; 3]>(), any::<[u8; 3]>(), 0_u32..6, 0_u64..50), 1..4),
            free in prop::array::uniform3(0_u32..4),
        ) {
            let before: Vec<Share> = gateways.iter().map(|&(slots, running, held, waited)| {
                let slots = slots.map(|count| u32::from(count % 4));
                share(slots, [0, 1, 2].map(|at| slots[at].min(u32::from(running[at] % 4))), held, waited)
            }).collect();
            let mut after = before.clone();
            allocate(&mut after, free.into());
            for (at, free) in free.into_iter().enumerate() {
                let gains = before.iter().zip(&after).map(|(old, new)| new.slots[at].saturating_sub(old.slots[at]));
                prop_assert!(gains.sum::<u32>() <= free);
            }
        }
    }
}
