//! Decides which gateway should have a pool's slots next. The [ledger](super::ledger) makes the transfer safe.
//!
//! Free slots go to the gateways that hold requests. If that is not enough, idle slots are recalled from other
//! gateways, and after that busy ones, for fairness. A recalled slot is granted again in a later round, once it has
//! been reported free.

use std::cmp::{Ordering, Reverse};
use std::time::Duration;

/// The slots and the demand of one gateway. Each list has an entry for each usable instance.
#[derive(Clone, Debug, Default)]
pub(super) struct Allocation {
    /// On input, the slots that it was granted or still uses, whichever is more. On output, its new grant.
    pub slots: Vec<u32>,
    pub running: Vec<u32>,
    pub held: u32,
    /// How long its first held request has waited.
    pub waited: Duration,
}

/// Hands out the `free` slots of each instance, and recalls others.
pub(super) fn allocate(allocations: &mut [Allocation], mut free: Vec<u32>) {
    let mut wants: Vec<u32> = allocations.iter().map(|allocation| allocation.held).collect();
    while let Some(instance) = with_most_room(&free) {
        let neediest = (0..allocations.len())
            .filter(|&at| wants[at] > 0)
            .min_by(|&a, &b| allocations[a].priority(&allocations[b]));
        let emptiest = || {
            (0..allocations.len())
                .min_by_key(|&at| (allocations[at].slots[instance], allocations[at].total()))
        };
        let Some(at) = neediest.or_else(emptiest) else { return };
        allocations[at].slots[instance] += 1;
        wants[at] = wants[at].saturating_sub(1);
        free[instance] -= 1;
    }

    let wanted = wants.iter().fold(0_u32, |sum, want| sum.saturating_add(*want));
    if recall_idle(allocations, wanted) == 0 {
        let waiting: Vec<&Allocation> =
            allocations.iter().zip(&wants).filter(|(_, want)| **want > 0).map(|pair| pair.0).collect();
        let yields: Vec<bool> = allocations
            .iter()
            .map(|allocation| waiting.iter().any(|waiter| waiter.outranks(allocation)))
            .collect();
        for (allocation, _) in allocations.iter_mut().zip(yields).filter(|(_, yields)| *yields) {
            allocation.recall_busy();
        }
    }
}

/// Recalls `excess` slots of an instance that has more granted than its limit allows, idle ones first.
pub(super) fn recall_excess(allocations: &mut [Allocation], instance: usize, excess: u32) {
    for _ in 0..excess {
        let holders = allocations.iter_mut().filter(|allocation| allocation.slots[instance] > 0);
        let idlest = holders
            .max_by_key(|allocation| allocation.slots[instance].saturating_sub(allocation.running[instance]));
        let Some(allocation) = idlest else { return };
        allocation.slots[instance] -= 1;
    }
}

fn with_most_room(room: &[u32]) -> Option<usize> {
    (0..room.len()).filter(|&instance| room[instance] > 0).min_by_key(|&instance| Reverse(room[instance]))
}

/// Recalls idle slots from the gateways that hold no requests, and returns how many.
fn recall_idle(allocations: &mut [Allocation], wanted: u32) -> u32 {
    let mut recalled = 0;
    for allocation in allocations.iter_mut().filter(|allocation| allocation.held == 0) {
        if recalled >= wanted {
            break;
        }
        let mut idle: Vec<u32> =
            allocation.slots.iter().zip(&allocation.running).map(|(a, b)| a.saturating_sub(*b)).collect();
        // At least half of the idle slots are recalled at once, so that a growing load does not pay a round trip for
        // each further request.
        for _ in 0..(wanted - recalled).max(idle.iter().sum::<u32>() / 2) {
            let Some(instance) = with_most_room(&idle) else { break };
            idle[instance] -= 1;
            allocation.slots[instance] -= 1;
            recalled += 1;
        }
    }
    recalled
}

impl Allocation {
    fn total(&self) -> u64 {
        self.slots.iter().copied().map(u64::from).sum()
    }

    fn demand(&self) -> u64 {
        self.running.iter().chain([&self.held]).copied().map(u64::from).sum()
    }

    /// Orders gateways for the next free slot: first those that have none, then those with the fewest for their
    /// demand, then the one that has waited longest.
    fn priority(&self, other: &Self) -> Ordering {
        let by_share = match (self.total(), other.total()) {
            (0, 0) => Ordering::Equal,
            (0, _) => Ordering::Less,
            (_, 0) => Ordering::Greater,
            (mine, theirs) => ((mine + 1) * other.demand()).cmp(&((theirs + 1) * self.demand())),
        };
        by_share.then(other.waited.cmp(&self.waited))
    }

    /// Whether `holder` should give up a busy slot for this gateway. A slot idles while it moves, so a division that
    /// is already fair is left alone.
    fn outranks(&self, holder: &Self) -> bool {
        match (self.total(), holder.total()) {
            (_, 0) => false,
            (0, 1) => holder.held == 0 || self.waited > holder.waited,
            (0, _) => true,
            (mine, theirs) => (mine + 1) * holder.demand() <= (theirs - 1) * self.demand(),
        }
    }

    /// Recalls one slot on each instance, because nobody knows which request will end first. If the gateway has an
    /// unused slot on an instance, it keeps all of those, so that a fresh grant is not recalled before its first use.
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

    fn allocation<const N: usize>(slots: [u32; N], running: [u32; N], held: u32, waited: u64) -> Allocation {
        Allocation {
            slots: slots.into(),
            running: running.into(),
            held,
            waited: Duration::from_millis(waited),
        }
    }

    fn allocated<const N: usize>(mut allocations: [Allocation; N], free: &[u32]) -> [Vec<u32>; N] {
        allocate(&mut allocations, free.into());
        allocations.map(|allocation| allocation.slots)
    }

    #[test]
    fn spare_slots_are_spread_over_gateways_and_instances() {
        let idle = allocation([0, 0], [0, 0], 0, 0);
        assert_eq!(allocated([idle.clone(), idle.clone()], &[4, 4]), [[2, 2], [2, 2]]);
        assert_eq!(allocated([idle.clone(), idle], &[1, 1]), [[1, 0], [0, 1]]);
    }

    #[test]
    fn a_scarce_slot_goes_to_the_oldest_waiter_and_is_not_recalled_before_use() {
        let allocations =
            [allocation([0], [0], 9, 10), allocation([0], [0], 1, 30), allocation([0], [0], 1, 20)];
        assert_eq!(allocated(allocations, &[1]), [[0], [1], [0]]);
    }

    #[test]
    fn an_idle_slot_is_recalled_for_a_gateway_that_waits() {
        let allocations = [allocation([1, 0], [1, 0], 1, 5), allocation([0, 1], [0, 0], 0, 0)];
        assert_eq!(allocated(allocations, &[0, 0]), [[1, 0], [0, 0]]);
    }

    #[test]
    fn a_busy_slot_is_recalled_only_for_an_older_waiter() {
        assert_eq!(allocated([allocation([1], [1], 3, 10), allocation([0], [0], 1, 20)], &[0]), [[0], [0]]);
        assert_eq!(allocated([allocation([1], [1], 3, 30), allocation([0], [0], 1, 20)], &[0]), [[1], [0]]);
    }

    #[test]
    fn fair_shares_stay_where_they_are() {
        let allocations = [allocation([1, 0], [1, 0], 6, 90), allocation([0, 1], [0, 1], 1, 10)];
        assert_eq!(allocated(allocations, &[0, 0]), [[1, 0], [0, 1]]);
    }

    #[test]
    fn shares_follow_demand() {
        assert_eq!(allocated([allocation([5], [5], 40, 90), allocation([5], [5], 1, 10)], &[0]), [[5], [4]]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn no_slot_is_made_up_or_passed_straight_from_one_gateway_to_another(
            gateways in prop::collection::vec((any::<[u8; 3]>(), any::<[u8; 3]>(), 0_u32..6, 0_u64..50), 1..4),
            free in prop::array::uniform3(0_u32..4),
        ) {
            let before: Vec<Allocation> = gateways.iter().map(|&(slots, running, held, waited)| {
                let slots = slots.map(|count| u32::from(count % 4));
                allocation(slots, [0, 1, 2].map(|at| slots[at].min(u32::from(running[at] % 4))), held, waited)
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
