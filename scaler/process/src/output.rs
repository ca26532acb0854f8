//! An app's output: copied to our log line by line, with the last lines kept for a fault's message.

use std::collections::VecDeque;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// A longer line is logged in pieces of this many bytes.
const MAX_LINE: u64 = 4096;
const TAIL_LINES: usize = 10;
const TAIL_LINE_CHARS: usize = 200;

/// Calls `each` with every line until the output ends. Returns the last few lines.
pub(crate) async fn relay(output: impl AsyncRead + Unpin, mut each: impl FnMut(&str)) -> String {
    let mut output = BufReader::new(output);
    let mut tail = VecDeque::new();
    let mut bytes = Vec::new();
    while (&mut output).take(MAX_LINE).read_until(b'\n', &mut bytes).await.is_ok_and(|read| read > 0) {
        let line = sanitize(String::from_utf8_lossy(&bytes).trim_end());
        bytes.clear();
        if line.is_empty() {
            continue;
        }
        each(&line);
        if tail.len() == TAIL_LINES {
            tail.pop_front();
        }
        tail.push_back(line.chars().take(TAIL_LINE_CHARS).collect::<String>());
        // One read can hold thousands of short lines. Yield now and then, so that wakes on this thread are not
        // delayed.
        tokio::task::coop::consume_budget().await;
    }
    Vec::from(tail).join("\n")
}

/// The first line of a message. The rest quotes the app's output, which is already in the log.
pub(crate) fn headline(message: &str) -> String {
    sanitize(message.lines().next().unwrap_or_default())
}

/// Escapes control characters, so that app output cannot move the cursor or forge a log line. Colour codes are
/// removed.
fn sanitize(text: &str) -> String {
    let mut clean = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(c) = rest.chars().next() {
        if let Some(after) = after_colour(rest) {
            rest = after;
            continue;
        }
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (c.is_control() && c != '\t') || reorders {
            clean.extend(c.escape_default());
        } else {
            clean.push(c);
        }
        rest = &rest[c.len_utf8()..];
    }
    clean
}

fn after_colour(text: &str) -> Option<&str> {
    text.strip_prefix("\x1b[")?.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix('m')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_go_and_other_controls_are_spelt_out() {
        assert_eq!(sanitize("\x1b[1;31mred\x1b[0m\ta\rb\x1b[2Jé"), "red\ta\\rb\\u{1b}[2Jé");
    }

    #[tokio::test]
    async fn an_endless_line_is_cut_into_pieces_and_the_tail_is_bounded() {
        let output = [&vec![b'x'; 100_000][..], b"\n\xfflast"].concat();
        let mut lengths = Vec::new();
        let tail = relay(&output[..], |line| lengths.push(line.len())).await;
        assert_eq!(lengths.iter().max(), Some(&4096));
        assert_eq!(lengths.iter().sum::<usize>(), 100_000 + "\u{fffd}last".len());
        assert!(tail.ends_with("x\n\u{fffd}last") && tail.len() < 2048, "{tail}");
    }
}
