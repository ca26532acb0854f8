//! Whose turn it is, in cases that whole runs of the simulator seldom reach.

use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::json;
use tidegate_api::{CapacityGroup, Key, Settings};

use super::allocation::{Share, allocate};
use super::claim::Claim;
use crate::engine::{Store, View};

fn at(second: u64) -> Timestamp {
    Timestamp::UNIX_EPOCH + Duration::from_secs(second)
}

fn group(units: u32) -> CapacityGroup {
    let document = json!({"capacity-groups": {"gpu": {"units": units, "namespaces": ["ml"]}}});
    Settings::from_document(document.as_object().unwrap()).unwrap().capacity_groups["gpu"].clone()
}

fn holder(name: &str, is_in_use: bool) -> Share {
    let app = Key::new("ml", name);
    Share::new(Claim {
        app,
        units: 1,
        wanted: 1,
        replicas: 1,
        is_in_use,
        ready_since: Some(at(0)),
        ..Claim::default()
    })
}

fn waiter(name: &str, units: u32) -> Share {
    let app = Key::new("ml", name);
    Share::new(Claim {
        app,
        units,
        wanted: 1,
        needed: 1,
        has_callers: true,
        is_in_use: true,
        ..Claim::default()
    })
}

fn grants(units: u32, shares: &mut [Share], second: u64) -> Vec<u32> {
    let store = Store::new(|_| Vec::new());
    allocate(&View::new(&store, at(second)), &group(units), &mut Vec::from_iter(shares.iter_mut()));
    shares.iter().map(|share| share.granted).collect()
}

#[test]
fn the_member_that_has_been_idle_longest_goes() {
    let mut shares =
        [holder("recent", false), holder("stale", false), holder("busy", true), waiter("new", 1)];
    shares[0].claim.last_request = Some(at(90));
    shares[1].claim.last_request = Some(at(50));
    assert_eq!(grants(3, &mut shares, 100), [1, 0, 1, 1]);
}

#[test]
fn a_large_member_is_not_passed_by_a_small_one_and_displaces_nobody_until_it_fits() {
    let mut shares = vec![holder("idle", false), holder("busy", true), waiter("large", 2)];
    assert_eq!(grants(2, &mut shares, 100), [1, 1, 0]);
    shares.push(waiter("small", 1));
    assert_eq!(grants(2, &mut shares, 129), [1, 1, 0, 0]);
    assert_eq!(grants(2, &mut shares, 130), [0, 0, 1, 0]);
}

#[test]
fn a_member_that_a_pin_keeps_out_does_not_hold_up_the_line() {
    let mut shares = [holder("pinned", false), holder("idle", false), waiter("large", 2), waiter("small", 1)];
    shares[0].claim.pinned = 1;
    assert_eq!(grants(2, &mut shares, 100), [1, 0, 0, 1]);
}

#[test]
fn callers_who_retry_keep_their_place_but_displace_nobody_while_they_are_away() {
    let mut shares = [holder("busy", true), waiter("impatient", 1)];
    assert_eq!(grants(1, &mut shares, 100), [1, 0]);
    let present = shares[1].claim.clone();
    shares[1].claim = Claim { wanted: 0, needed: 0, has_callers: false, is_in_use: false, ..present.clone() };
    assert_eq!(grants(1, &mut shares, 129), [1, 0]);
    assert_eq!(grants(1, &mut shares, 131), [1, 0]);
    shares[1].claim = present;
    assert_eq!(grants(1, &mut shares, 132), [0, 1]);
}

fn any_claim() -> impl Strategy<Value = Claim> {
    (1..4_u32, [0..4_u32, 0..4, 0..3, 0..4], any::<[bool; 3]>(), 0..3_u8).prop_map(
        |(units, [wanted, needed, pinned, replicas], [is_in_use, has_callers, is_busy], app)| Claim {
            app: Key::new("ml", app.to_string()),
            units,
            wanted,
            needed: needed.max(pinned).min(wanted),
            pinned: pinned.min(wanted),
            kept: replicas.min(is_busy.into()),
            replicas,
            ready_since: (replicas > 0).then_some(at(0)),
            is_in_use,
            has_callers,
            ..Claim::default()
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn grants_exceed_the_units_only_for_instances_that_cannot_be_removed(
        units in 1..8_u32,
        claims in prop::collection::vec(any_claim(), 1..7),
    ) {
        let kept: u32 = claims.iter().map(|claim| claim.kept * claim.units).sum();
        let mut shares = Vec::from_iter(claims.into_iter().map(Share::new));
        for second in [100, 105, 131, 145] {
            grants(units, &mut shares, second);
            let granted: u32 = shares.iter().map(|share| share.granted * share.claim.units).sum();
            prop_assert!(granted <= units.max(kept));
            for Share { granted, claim, .. } in &shares {
                prop_assert!((claim.kept..=claim.wanted.max(claim.kept)).contains(granted));
            }
        }
    }
}
