//! nginx's configuration language: words, quotes, comments and blocks.

use std::iter::Peekable;
use std::str::Chars;

/// A `location` in a snippet is the only block that is interpreted, and a deeper one is read only to be named.
const MAX_DEPTH: usize = 8;

/// A name with its arguments, followed by `;` or by a block.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Directive {
    pub line: usize,
    pub name: String,
    pub arguments: Vec<String>,
    pub block: Option<Vec<Directive>>,
}

struct Reader<'a> {
    characters: Peekable<Chars<'a>>,
    line: usize,
}

/// The error gives the line, the cause and the fix.
pub(super) fn parse(text: &str) -> Result<Vec<Directive>, String> {
    Reader { characters: text.chars().peekable(), line: 1 }.block(0)
}

impl Reader<'_> {
    fn block(&mut self, depth: usize) -> Result<Vec<Directive>, String> {
        let (mut directives, mut words, mut line) = (Vec::new(), Vec::<String>::new(), self.line);
        loop {
            self.skip_spaces_and_comments();
            let next = self.characters.peek().copied();
            match (next, words.first()) {
                (None, None) if depth == 0 => return Ok(directives),
                (Some('}'), None) if depth > 0 => {
                    self.next();
                    return Ok(directives);
                }
                (None, None) => return Err(format!("a block is still open on line {}; add a }}", self.line)),
                (None | Some('}'), Some(name)) => {
                    return Err(format!("{name:.40} on line {line} has no end; add a semicolon"));
                }
                (Some(sign @ (';' | '{' | '}')), None) => {
                    return Err(format!("line {} has a stray {sign}; remove it", self.line));
                }
                (Some('{'), _) if depth == MAX_DEPTH => {
                    return Err(format!("line {line} is nested too deeply; remove it"));
                }
                (Some(end @ (';' | '{')), Some(_)) => {
                    self.next();
                    let block = if end == '{' { Some(self.block(depth + 1)?) } else { None };
                    let name = words.remove(0);
                    directives.push(Directive { line, name, arguments: std::mem::take(&mut words), block });
                }
                (Some(_), first) => {
                    if first.is_none() {
                        line = self.line;
                    }
                    words.push(self.word()?);
                }
            }
        }
    }

    fn word(&mut self) -> Result<String, String> {
        let (mut word, line) = (String::new(), self.line);
        let quote = self.characters.next_if(|character| matches!(character, '"' | '\''));
        loop {
            let ends_bare_word = |next: &char| {
                next.is_ascii_whitespace() || *next == ';' || *next == '{' && !word.ends_with('$')
            };
            if quote.is_none() && self.characters.peek().is_none_or(ends_bare_word) {
                return Ok(word);
            }
            match self.next().ok_or_else(|| format!("the quote on line {line} is not closed; close it"))? {
                '\\' => match self.next() {
                    Some('n') => word.push('\n'),
                    Some('r') => word.push('\r'),
                    Some('t') => word.push('\t'),
                    Some(escaped @ ('"' | '\'' | '\\')) => word.push(escaped),
                    other => word.extend(['\\'].into_iter().chain(other)),
                },
                character if Some(character) == quote => return Ok(word),
                character => word.push(character),
            }
        }
    }

    fn skip_spaces_and_comments(&mut self) {
        let mut is_in_comment = false;
        while let Some(&next) = self.characters.peek() {
            is_in_comment = next != '\n' && (is_in_comment || next == '#');
            if !is_in_comment && !next.is_ascii_whitespace() {
                return;
            }
            self.next();
        }
    }

    fn next(&mut self) -> Option<char> {
        let next = self.characters.next();
        self.line += usize::from(next == Some('\n'));
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_escapes_and_comments_are_read_as_nginx_reads_them() {
        let parsed =
            parse("# a; {\r\nadd_header 'A;' \"b \\\"}\\d\" ${host}x#y; location ~ \\.a {\n deny all; }")
                .unwrap();
        assert_eq!(
            (parsed[0].line, &parsed[0].arguments[..]),
            (2, &["A;", "b \"}\\d", "${host}x#y"].map(String::from)[..])
        );
        assert_eq!(parsed[1].arguments, ["~", "\\.a"]);
        assert_eq!(parsed[1].block.as_ref().unwrap()[0].line, 3);
    }

    #[test]
    fn text_that_would_leave_its_block_is_refused() {
        for text in
            ["deny all", "} location / {", "a 'b;", "location / { deny all;", ";", &"a {".repeat(100_000)]
        {
            assert!(parse(text).unwrap_err().contains("line 1"), "{text:.20}");
        }
    }
}
