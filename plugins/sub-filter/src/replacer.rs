//! Replaces text in a body that comes in chunks.

use std::sync::Arc;

use aho_corasick::AhoCorasick;
use tidegate_plugin::{BodyFilter, Bytes, Refusal};

/// What is looked for.
pub(crate) struct Search {
    pub automaton: AhoCorasick,
    pub patterns: Vec<String>,
    pub once: bool,
}

pub(crate) struct Replacer {
    search: Arc<Search>,
    /// One for each pattern. It is `None` once it has been used up.
    replacements: Vec<Option<String>>,
    /// The end of what has come so far, which may be the start of a match.
    held: Vec<u8>,
}

impl Replacer {
    pub fn new(search: Arc<Search>, replacements: Vec<String>) -> Self {
        Self { search, replacements: replacements.into_iter().map(Some).collect(), held: Vec::new() }
    }
}

impl Search {
    /// The first position from `start` on at which a match would run past the end of `text`, or else that end.
    /// Nothing else is held back, so that a stream is not delayed.
    fn first_unfinished(&self, text: &[u8], start: usize) -> usize {
        let is_unfinished = |position: &usize| {
            let rest = &text[*position..];
            let mut longer =
                self.patterns.iter().map(String::as_bytes).filter(|pattern| pattern.len() > rest.len());
            longer.any(|pattern| pattern[..rest.len()].eq_ignore_ascii_case(rest))
        };
        let earliest = start.max(text.len().saturating_sub(self.automaton.max_pattern_len()));
        (earliest..text.len()).find(is_unfinished).unwrap_or(text.len())
    }
}

impl BodyFilter for Replacer {
    fn filter(&mut self, chunk: Bytes, is_last: bool) -> Result<Bytes, Refusal> {
        if self.held.is_empty() && self.replacements.iter().all(Option::is_none) {
            return Ok(chunk);
        }
        let text = [&self.held, &chunk[..]].concat();
        let decided_until =
            |start| if is_last { text.len() } else { self.search.first_unfinished(&text, start) };
        let (mut output, mut position, mut end) = (Vec::with_capacity(text.len()), 0, decided_until(0));
        for found in self.search.automaton.find_iter(&text) {
            if found.start() >= end {
                break;
            }
            let replacement = &mut self.replacements[found.pattern()];
            output.extend_from_slice(&text[position..found.start()]);
            output
                .extend_from_slice(replacement.as_ref().map_or(&text[found.range()], |text| text.as_bytes()));
            if self.search.once {
                *replacement = None;
            }
            position = found.end();
            if position > end {
                end = decided_until(position);
            }
        }
        output.extend_from_slice(&text[position..end]);
        self.held = text[end..].to_vec();
        Ok(output.into())
    }
}

#[cfg(test)]
mod tests {
    use aho_corasick::MatchKind;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn replace(patterns: &[String], once: bool, chunks: &[String]) -> Vec<u8> {
        let mut builder = AhoCorasick::builder();
        let automaton =
            builder.ascii_case_insensitive(true).match_kind(MatchKind::LeftmostFirst).build(patterns);
        let search = Search { automaton: automaton.unwrap(), patterns: patterns.into(), once };
        let mut replacer =
            Replacer::new(Arc::new(search), (0..patterns.len()).map(|index| index.to_string()).collect());
        let mut output = Vec::new();
        for chunk in chunks {
            output.extend(replacer.filter(chunk.clone().into(), false).unwrap());
        }
        output.extend(replacer.filter(Bytes::new(), true).unwrap());
        output
    }

    #[test]
    fn case_is_ignored_and_once_holds_for_each_pattern() {
        let (patterns, text) = (["ab".to_owned(), "c".to_owned()], ["xAb c ab C".to_owned()]);
        assert_eq!(replace(&patterns, true, &text), b"x0 1 ab C");
        assert_eq!(replace(&patterns, false, &text), b"x0 1 0 1");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

        #[test]
        fn the_result_does_not_depend_on_the_chunks(
            patterns in prop::collection::vec("[ab]{1,4}", 1..4),
            chunks in prop::collection::vec("[abAc]{0,5}", 0..6),
            once: bool,
        ) {
            prop_assert_eq!(replace(&patterns, once, &chunks), replace(&patterns, once, &[chunks.concat()]));
        }
    }
}
