//! What a regular expression in a route means. The scaler checks it with the same code that the gateway runs.

use std::cell::RefCell;
use std::sync::OnceLock;

use regex_automata::meta;
use regex_automata::nfa::thompson::backtrack::{self, BoundedBacktracker};
use regex_automata::nfa::thompson::{self, NFA};
use regex_automata::util::syntax;
use regex_syntax::hir::Hir;

use crate::pattern_literals::required_literals;

/// The backtracker clears a bit for each state at each byte of the text. This covers a few hundred bytes.
const MAX_VISITED_BYTES: usize = 4 << 10;
/// Each thread that runs a pattern on a longer text keeps a cache for it, which grows up to this size.
const MAX_CACHE_BYTES: usize = 32 << 10;
/// What a compiled pattern needs beside its automaton.
const OVERHEAD_BYTES: usize = 4 << 10;

thread_local! {
    static BACKTRACKER_CACHE: RefCell<Option<backtrack::Cache>> = const { RefCell::new(None) };
}

/// A compiled regular expression.
///
/// As in nginx, it matches bytes, and `\w`, `\d` and `\s` are ASCII: each Unicode `\w` would cost 50 KiB. Only
/// a pattern with `\p{L}`, `é` or the like gets Unicode. `.` matches a line break too, or else `%0A` would take
/// a request out of a guarded path.
#[derive(Debug)]
#[non_exhaustive]
pub struct Pattern {
    /// All patterns share one cache for this engine on each thread, so memory does not grow with the threads.
    for_short_texts: BoundedBacktracker,
    /// Built at the first text that is too long for the other.
    for_long_texts: OnceLock<Option<meta::Regex>>,
    required_literals: Vec<Box<[u8]>>,
    text: String,
}

/// A [`Pattern`] that is compiled when it is first needed, so that a thousand new ones hold up no update.
#[derive(Debug)]
#[non_exhaustive]
pub struct LazyPattern {
    text: String,
    compiled: OnceLock<Option<Pattern>>,
}

impl LazyPattern {
    /// Checks nothing.
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), compiled: OnceLock::new() }
    }

    /// `None` if it is not valid.
    pub fn get(&self) -> Option<&Pattern> {
        self.compiled.get_or_init(|| Pattern::new(&self.text).ok()).as_ref()
    }
}

/// Why a regular expression cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PatternError {
    /// It is not valid, for this reason.
    #[error("{0}")]
    Syntax(String),
    /// It compiles to more than [`Pattern::MAX_BYTES`].
    #[error("it compiles to more than {} MiB", Pattern::MAX_BYTES >> 20)]
    TooLarge,
}

impl Pattern {
    /// The limit on [`Self::measure`].
    pub const MAX_BYTES: usize = 1 << 20;

    /// Compiles `text`.
    pub fn new(text: &str) -> Result<Self, PatternError> {
        let config = backtrack::Config::new().visited_capacity(MAX_VISITED_BYTES);
        let syntax = parse(text)?;
        let built = BoundedBacktracker::builder().configure(config).build_from_nfa(automaton(&syntax)?);
        let for_short_texts = built.map_err(|error| PatternError::Syntax(error.to_string()))?;
        Ok(Self {
            for_short_texts,
            for_long_texts: OnceLock::new(),
            required_literals: required_literals(&syntax),
            text: text.into(),
        })
    }

    /// Checks `text`, and returns the size of its automaton in bytes.
    pub fn measure(text: &str) -> Result<usize, PatternError> {
        Ok(automaton(&parse(text)?)?.memory_usage())
    }

    /// What an outcome of [`Self::measure`] counts against [`MAX_ROUTE_BYTES`](crate::MAX_ROUTE_BYTES). Finding
    /// that a pattern is too large takes as long as compiling the largest.
    pub fn cost(measured: &Result<usize, PatternError>) -> usize {
        match measured {
            Ok(bytes) => bytes + OVERHEAD_BYTES,
            Err(PatternError::Syntax(_)) => OVERHEAD_BYTES,
            Err(PatternError::TooLarge) => Self::MAX_BYTES,
        }
    }

    /// Pieces of text, in lower case, all of which are in every text that it matches, if ASCII's case is ignored.
    pub fn required_literals(&self) -> &[Box<[u8]>] {
        &self.required_literals
    }

    /// Whether it matches anywhere in `text`.
    pub fn is_match(&self, text: &[u8]) -> bool {
        let tried = self.with_cache(|cache| self.for_short_texts.try_is_match(cache, text));
        tried.unwrap_or_else(|_| self.for_long_texts().is_some_and(|regex| regex.is_match(text)))
    }

    /// The first match and then its groups. A group that took no part is empty, and so is the list without a match.
    pub fn groups<'t>(&self, text: &'t [u8]) -> Vec<&'t [u8]> {
        let mut captures = self.for_short_texts.create_captures();
        if self.with_cache(|cache| self.for_short_texts.try_captures(cache, text, &mut captures)).is_err()
            && let Some(regex) = self.for_long_texts()
        {
            captures = regex.create_captures();
            regex.captures(text, &mut captures);
        }
        captures.iter().map(|span| span.map_or(&[][..], |span| &text[span])).collect()
    }

    fn with_cache<T>(&self, search: impl FnOnce(&mut backtrack::Cache) -> T) -> T {
        BACKTRACKER_CACHE.with_borrow_mut(|cache| {
            let cache = cache.get_or_insert_with(|| self.for_short_texts.create_cache());
            cache.reset(&self.for_short_texts);
            search(cache)
        })
    }

    /// This engine is given no size limit, so that it can always be built for a pattern that the other accepted.
    fn for_long_texts(&self) -> Option<&meta::Regex> {
        let config = meta::Config::new().utf8_empty(false).nfa_size_limit(None);
        let config = config.dfa(false).onepass(false).hybrid_cache_capacity(MAX_CACHE_BYTES);
        let build = || meta::Builder::new().configure(config).build_from_hir(&parse(&self.text).ok()?).ok();
        self.for_long_texts.get_or_init(build).as_ref()
    }
}

fn automaton(syntax: &Hir) -> Result<NFA, PatternError> {
    let config = thompson::Config::new().utf8(false).shrink(false).nfa_size_limit(Some(Pattern::MAX_BYTES));
    let built = thompson::Compiler::new().configure(config).build_from_hir(syntax);
    let automaton = built.map_err(|_| PatternError::TooLarge)?;
    // To find the groups of a long path, the engine keeps two tables of every group's bounds in every state.
    let tables = 2 * automaton.states().len() * automaton.group_info().slot_len() * size_of::<usize>();
    if tables > Pattern::MAX_BYTES { Err(PatternError::TooLarge) } else { Ok(automaton) }
}

fn parse(text: &str) -> Result<Hir, PatternError> {
    let config = syntax::Config::new().utf8(false).dot_matches_new_line(true);
    if text.is_ascii()
        && let Ok(bytewise) = syntax::parse_with(text, &config.unicode(false))
    {
        return Ok(bytewise);
    }
    syntax::parse_with(text, &config.unicode(true)).map_err(|error| {
        let cause = error.to_string();
        PatternError::Syntax(cause.lines().last().unwrap_or_default().trim_start_matches("error: ").into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_are_ascii_unless_unicode_is_asked_for() {
        for (pattern, text, expected) in [
            (r"(?i)^/a/[\w-]{36}$", "/A/0123456789abcdef-0123456789ABCDEF_01", true),
            (r"^/\w+$", "/café", false),
            (r"^/\p{L}+$", "/café", true),
            (r"(?i)^/büro", "/BÜRO", true),
            (r"^/caf[éè]$", "/café", true),
            (r"^/café/[^/]+$", "/café/crème", true),
            (r"^/admin/.*$", "/admin/a\nb", true),
        ] {
            assert!(Pattern::measure(pattern).is_ok(), "{pattern}");
            assert_eq!(Pattern::new(pattern).unwrap().is_match(text.as_bytes()), expected, "{pattern}");
        }
    }

    #[test]
    fn a_text_of_any_length_gets_the_same_match_and_groups() {
        let pattern = Pattern::new(r"(?i)^/files/(\w+)(/x)?/(.*)\.pdf$").unwrap();
        for length in (0..15).map(|power| 1 << power) {
            let name = "n".repeat(length);
            let path = format!("/FILES/a/{name}.pdf");
            assert!(pattern.is_match(path.as_bytes()) && !pattern.is_match(format!("{path}x").as_bytes()));
            assert_eq!(pattern.groups(path.as_bytes())[1..], [&b"a"[..], b"", name.as_bytes()]);
        }
        assert!(pattern.for_long_texts.get().is_some());
    }

    #[test]
    fn a_bad_pattern_is_refused_with_its_cause() {
        for large in ["(a{1000}){1000}", &"(a?)".repeat(1500)] {
            assert_eq!(Pattern::measure(large), Err(PatternError::TooLarge));
        }
        assert!(Pattern::measure("/(?!api)").unwrap_err().to_string().starts_with("look-around"));
    }
}
