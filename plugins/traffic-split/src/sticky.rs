//! A split that keeps each visitor on one target.
//!
//! A visitor is a number, read as a fraction of `u64::MAX`. The targets divide that range by weight, oldest first. So
//! when a newer target's share grows, the boundaries move down and visitors move only to newer targets. The cookie
//! names no target, so it is valid on every gateway and cannot reach a target that has no share.

use std::sync::Arc;

use tidegate_affinity::issue_cookie;
use tidegate_plugin::{Decision, HeadUse, Plugin, Refusal, RequestHeader, RequestState, cookie};
use tidegate_proto::{StickySplit, stable_hash};

use crate::split::Split;

/// Chooses a target for each visitor. A client that is not recognised gets the exact split, and a cookie.
#[derive(Debug)]
#[non_exhaustive]
pub struct VisitorSplit {
    split: Split,
    policy: Arc<StickySplit>,
}

impl VisitorSplit {
    /// Shares visitors by the weights of `split`.
    pub fn new(split: Split, policy: Arc<StickySplit>) -> Self {
        Self { split, policy }
    }

    /// The index of the visitor's target.
    pub fn choose(&self, request: &RequestHeader, state: &mut RequestState) -> usize {
        let visitor = self.recognise(request, state).unwrap_or_else(|| {
            let visitor = self.new_visitor();
            issue_cookie(&self.policy.cookie, visitor, &mut state.context);
            visitor
        });
        self.target_of(visitor)
    }

    /// The cookie comes first, because a page may send the header with its API calls but not for its files.
    fn recognise(&self, request: &RequestHeader, state: &RequestState) -> Option<u64> {
        if let Some(value) = cookie(request, &self.policy.cookie.name) {
            let digits = str::from_utf8(value).ok().filter(|text| text.len() == 16);
            let issued = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
            return Some(issued.unwrap_or_else(|| hash(value)));
        }
        let name = self.policy.header.as_deref()?;
        let from_sign_in = state.auth_headers.iter().find(|(other, _)| other == name).map(|(_, value)| value);
        let value = from_sign_in.or(request.headers.get(name)).filter(|value| !value.is_empty())?;
        Some(hash(value.as_bytes()))
    }

    /// A random number within the position whose turn it is.
    fn new_visitor(&self) -> u64 {
        let (position, length) = (self.split.position_at(self.split.next_turn()), self.split.length());
        // The offset is at least `length`, so that rounding down never leaves the position.
        let offset = rand::random_range(length..=u64::MAX);
        (((u128::from(position) << 64) + u128::from(offset)) / u128::from(length)) as u64
    }

    fn target_of(&self, visitor: u64) -> usize {
        self.split.owner_of(((u128::from(visitor) * u128::from(self.split.length())) >> 64) as u64)
    }
}

impl Plugin for VisitorSplit {
    fn decide(&self, request: &RequestHeader, state: &mut RequestState) -> Decision {
        state.context.target = Some(self.choose(request, state));
        Decision::Continue
    }

    fn on_connection(&self, state: &mut RequestState) -> Result<(), Refusal> {
        self.split.on_connection(state)
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::read_only()
    }
}

/// Similar names have similar FNV hashes. Multiplying by the golden ratio spreads them over the whole range.
fn hash(text: &[u8]) -> u64 {
    u64::from(stable_hash(text)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tidegate_proto::StickyCookie;

    use super::*;

    fn split(weights: &[u32]) -> VisitorSplit {
        let cookie = StickyCookie { name: "visitor".into(), attributes: String::new(), expires_after: None };
        VisitorSplit::new(
            Split::new(weights).unwrap(),
            StickySplit::new(cookie, Some("X-User".into())).into(),
        )
    }

    /// Returns the target, and the cookie that the response sets.
    fn visit(split: &VisitorSplit, header: Option<(&'static str, &str)>) -> (usize, Option<String>) {
        let (mut request, mut state) =
            (RequestHeader::build("GET", b"/", None).unwrap(), RequestState::default());
        if let Some((name, value)) = header {
            request.insert_header(name, value).unwrap();
        }
        let target = split.choose(&request, &mut state);
        (target, state.context.reply_headers.pop().map(|(_, line)| line.to_str().unwrap().into()))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn new_visitors_are_split_exactly_and_then_move_only_to_newer_targets(
            weights in prop::collection::vec(1..40_u32, 2..5),
            from in any::<prop::sample::Index>(),
            moved in 1..40_u32,
        ) {
            let (from, mut later) = (from.index(weights.len() - 1), weights.clone());
            let moved = moved.min(weights[from]);
            later[from] -= moved;
            later[weights.len() - 1] += moved;
            let (first, other_gateway, later) = (split(&weights), split(&weights), split(&later));
            let mut counts = vec![0; weights.len()];
            for _ in 0..weights.iter().sum() {
                let (target, cookie) = visit(&first, None);
                counts[target] += 1;
                let cookie = Some(("cookie", cookie.as_deref().unwrap()));
                prop_assert_eq!(visit(&other_gateway, cookie), (target, None));
                prop_assert!(visit(&later, cookie).0 >= target);
            }
            prop_assert_eq!(counts, weights);
        }

        #[test]
        fn no_cookie_reaches_a_target_without_a_share(value in "[!-:<-~]{0,20}|[0f]{16}") {
            let cookie = format!("visitor={value}");
            prop_assert_eq!(visit(&split(&[0, 3, 0]), Some(("cookie", &cookie))).0, 1);
        }
    }

    #[test]
    fn numbered_users_are_spread_by_their_header_and_get_no_cookie() {
        let split = split(&[90, 10]);
        let visits =
            Vec::from_iter((0..2000).map(|user| visit(&split, Some(("x-user", &format!("user-{user}"))))));
        assert!(visits.iter().all(|(_, cookie)| cookie.is_none()));
        let on_canary = visits.iter().filter(|(target, _)| *target == 1).count();
        assert!((160..=240).contains(&on_canary), "{on_canary}");
    }
}
