//! Parses YAML or JSON into trees with positions. Limits on depth, size and alias expansion make a hostile file fail
//! quickly.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, Tag};

use crate::node::{Content, Entry, Node};
use crate::{Diagnostic, Position, scalar};

const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 500_000;
/// How much anchors and aliases may copy in one file, with each value counted as [`VALUE_BYTES`] and its text.
const MAX_COPIED_BYTES: usize = 8 << 20;
const VALUE_BYTES: usize = 64;
const MERGE_KEY: &str = "<<";

type Parsed<T> = Result<T, Box<Diagnostic>>;

/// The documents in `text`, without the empty ones.
pub(crate) fn documents(text: &str, file: &Path) -> Parsed<Vec<Node>> {
    // Files that were joined with `cat` have a byte-order mark each.
    let text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
    let mut builder =
        Builder { file, text: &text, lines_before: 0, values: 0, copied: 0, anchors: HashMap::new() };
    let mut documents = Vec::new();
    for part in json_stream(&text).unwrap_or_else(|| vec![&text]) {
        let mut events = Parser::new_from_str(part);
        while let Some(document) = builder.node(&mut events, 0)? {
            documents.push(document);
        }
        builder.lines_before += part.matches('\n').count();
    }
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// Splits a stream of JSON objects, as `jq` prints them. That is the one form of JSON that is not also YAML. Returns
/// `None` for any other text.
fn json_stream(text: &str) -> Option<Vec<&str>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<HashMap<String, IgnoredAny>>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while let Some(object) = stream.next() {
        object.ok()?;
        parts.push(&text[start..stream.byte_offset()]);
        start = stream.byte_offset();
    }
    Some(parts)
}

type Events<'t> = Parser<'t, serde_saphyr::granit_parser::StrInput<'t>>;

struct Builder<'a> {
    file: &'a Path,
    text: &'a str,
    lines_before: usize,
    values: usize,
    copied: usize,
    anchors: HashMap<usize, Node>,
}

impl Builder<'_> {
    /// The next value, or `None` at the end of the enclosing collection or of the text.
    fn node(&mut self, events: &mut Events<'_>, depth: usize) -> Parsed<Option<Node>> {
        self.node_as(events, depth, scalar::resolve)
    }

    /// Like [`Self::node`], where `plain` decides the type of an unquoted scalar.
    fn node_as(
        &mut self,
        events: &mut Events<'_>,
        depth: usize,
        plain: fn(&str) -> Value,
    ) -> Parsed<Option<Node>> {
        while let Some(event) = events.next() {
            let (event, span) = event.map_err(|error| self.syntax_error(&error))?;
            let position = self.position(&span.start);
            let (content, anchor) = match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    let is_text = self.is_tagged_as_string(tag.as_deref(), position)?
                        || !matches!(style, ScalarStyle::Plain { .. });
                    (Content::Scalar(if is_text { value.into() } else { plain(&value) }), anchor_id)
                }
                Event::SequenceStart { anchor_id, .. } => {
                    (self.list(events, self.deeper(depth, position)?)?, anchor_id)
                }
                Event::MappingStart { anchor_id, .. } => {
                    (self.map(events, self.deeper(depth, position)?)?, anchor_id)
                }
                Event::Alias { anchor_id, .. } => (self.alias(anchor_id, depth, position)?, 0),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ => continue,
            };
            self.values += 1;
            if self.values > MAX_VALUES {
                return Err(self.error(
                    position,
                    format!("the file has over {MAX_VALUES} values"),
                    "split it up",
                ));
            }
            let node = Node { position, content };
            if anchor != 0 {
                self.charge(measure(&node).bytes, position)?;
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn list(&mut self, events: &mut Events<'_>, depth: usize) -> Parsed<Content> {
        std::iter::from_fn(|| self.node(events, depth).transpose()).collect::<Parsed<_>>().map(Content::List)
    }

    fn map(&mut self, events: &mut Events<'_>, depth: usize) -> Parsed<Content> {
        let (mut entries, mut merged, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some(Node { position, content }) = self.node_as(events, depth, |key| key.into())? {
            let Content::Scalar(Value::String(key)) = content else {
                let fix = "quote a value that starts with {{, or render the template first";
                return Err(self.error(position, "a key must be text", fix));
            };
            let Some(value) = self.node(events, depth)? else { break };
            if key == MERGE_KEY {
                self.merge(value, &mut merged)?;
            } else if keys.insert(key.clone()) {
                entries.push(Entry { key, position, value });
            } else {
                let fix = "remove one of the two, or put --- between two objects";
                return Err(self.error(position, format!("the key {key:?} appears twice"), fix));
            }
        }
        // A key that is written out wins over a merged one, and an earlier merge over a later one.
        for entry in merged {
            if keys.insert(entry.key.clone()) {
                entries.push(entry);
            }
        }
        Ok(Content::Map(entries))
    }

    fn merge(&self, from: Node, into: &mut Vec<Entry>) -> Parsed<()> {
        match from.content {
            Content::Map(entries) => into.extend(entries),
            Content::List(maps) => {
                for map in maps {
                    self.merge(map, into)?;
                }
            }
            Content::Scalar(_) => {
                return Err(self.error(from.position, "<< needs a map", "write <<: *anchor"));
            }
        }
        Ok(())
    }

    fn alias(&mut self, anchor: usize, depth: usize, position: Position) -> Parsed<Content> {
        let Some(size) = self.anchors.get(&anchor).map(measure) else {
            return Err(self.error(
                position,
                "an alias is inside the value that it names",
                "write the value out",
            ));
        };
        self.deeper((depth + size.height).saturating_sub(1), position)?;
        self.charge(size.bytes, position)?;
        Ok(self.anchors[&anchor].content.clone())
    }

    /// Counts copied bytes against the limit on alias expansion.
    fn charge(&mut self, bytes: usize, position: Position) -> Parsed<()> {
        self.copied += bytes;
        if self.copied > MAX_COPIED_BYTES {
            let message = format!("aliases expand to over {} MiB", MAX_COPIED_BYTES >> 20);
            return Err(self.error(position, message, "use fewer aliases, or split the file up"));
        }
        Ok(())
    }

    fn deeper(&self, depth: usize, position: Position) -> Parsed<usize> {
        if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(self.too_deep(position)) }
    }

    fn too_deep(&self, position: Position) -> Box<Diagnostic> {
        self.error(position, format!("nesting is deeper than {MAX_DEPTH} levels"), "flatten the document")
    }

    fn is_tagged_as_string(&self, tag: Option<&Tag>, position: Position) -> Parsed<bool> {
        match tag {
            Some(tag) if !tag.is_yaml_core_schema() => {
                let message = format!("the tag {} is not supported", tag.original());
                Err(self.error(position, message, "quote a value that starts with !"))
            }
            _ => Ok(tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"))),
        }
    }

    fn syntax_error(&self, error: &ScanError) -> Box<Diagnostic> {
        use ErrorKind::*;
        let position = self.position(error.marker());
        // The parser often reports an error one line after its cause, so the previous line is searched too.
        let nearby = || self.text.lines().take(position.line).skip(position.line.saturating_sub(2));
        let fix = match error.kind() {
            RecursionLimitExceeded => return self.too_deep(position),
            _ if nearby().any(|line| line.starts_with("```")) => "remove the ``` lines of the Markdown block",
            _ if nearby().any(|line| line.contains('\u{a0}')) => {
                "retype the no-break space (U+00A0) here or just above"
            }
            TabNotAllowed | TabInBlockIndentation | TabInIndentation | TabInPlainScalar => {
                "indent with spaces"
            }
            UnknownAnchor => "define the anchor first, or quote a value that starts with *",
            UnclosedQuotedScalar | DocumentIndicatorInQuotedScalar => "close the quotation",
            MappingValueNotAllowed => "check the indentation, and quote a value that contains \": \"",
            _ => "check the indentation, quotes and brackets here and just above",
        };
        self.error(position, format!("not valid YAML or JSON: {}", error.kind()), fix)
    }

    fn position(&self, marker: &Marker) -> Position {
        Position { line: self.lines_before + marker.line(), column: marker.col() + 1 }
    }

    fn error(&self, position: Position, message: impl Into<String>, fix: &str) -> Box<Diagnostic> {
        Box::new(Diagnostic::error(self.file, Some(position), message, fix))
    }
}

struct Size {
    bytes: usize,
    height: usize,
}

fn measure(node: &Node) -> Size {
    if let Content::Scalar(value) = &node.content {
        return Size { bytes: VALUE_BYTES + value.as_str().map_or(0, str::len), height: 0 };
    }
    let keys: usize = node.entries().iter().map(|entry| entry.key.len()).sum();
    let children = node.items().iter().chain(node.entries().iter().map(|entry| &entry.value));
    children.map(measure).fold(Size { bytes: VALUE_BYTES + keys, height: 1 }, |whole, child| Size {
        bytes: whole.bytes + child.bytes,
        height: whole.height.max(child.height + 1),
    })
}
