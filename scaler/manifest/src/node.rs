//! A parsed document that remembers where each of its parts was written.

use serde_json::Value;

/// A position in a file, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The line.
    pub line: usize,
    /// The character within it.
    pub column: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub position: Position,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    /// Null, a boolean, a number or text.
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub key: String,
    /// Where the key is.
    pub position: Position,
    pub value: Node,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Scalar(Value::Null))
    }

    pub fn entries(&self) -> &[Entry] {
        if let Content::Map(entries) = &self.content { entries } else { &[] }
    }

    pub fn items(&self) -> &[Node] {
        if let Content::List(items) = &self.content { items } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|entry| entry.key == key).map(|entry| &entry.value)
    }

    /// The text under `key`.
    pub fn text(&self, key: &str) -> Option<&str> {
        if let Content::Scalar(value) = &self.get(key)?.content { value.as_str() } else { None }
    }

    /// Removes `keys` from the map that `parents` leads to.
    pub fn remove(&mut self, parents: &[&str], keys: &[&str]) {
        let Content::Map(entries) = &mut self.content else { return };
        match parents.split_first() {
            None => entries.retain(|entry| !keys.contains(&entry.key.as_str())),
            Some((parent, rest)) => {
                for entry in entries.iter_mut().filter(|entry| entry.key == *parent) {
                    entry.value.remove(rest, keys);
                }
            }
        }
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(entries) => {
                entries.iter().map(|entry| (entry.key.clone(), entry.value.to_json())).collect()
            }
        }
    }

    /// The position of the deepest part of `path`, such as `a.b[0].c[some.key]`, that was written.
    pub fn locate(&self, path: &str) -> Position {
        let (mut node, mut position, mut rest) = (self, self.position, path);
        while let Some((child, child_position, tail)) = node.step(rest) {
            node = child;
            position = child_position;
            rest = tail;
        }
        position
    }

    /// Follows the first segment of `path`. Returns the child, its position, and the rest of the path.
    fn step<'p>(&self, path: &'p str) -> Option<(&Node, Position, &'p str)> {
        if let Content::List(items) = &self.content {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            return items.get(index.parse::<usize>().ok()?).map(|item| (item, item.position, rest));
        }
        // Keys may hold dots and brackets themselves, so the longest one that fits is meant.
        let steps = self.entries().iter().filter_map(|entry| {
            let rest = match path.strip_prefix('[') {
                Some(path) => path.strip_prefix(&entry.key)?.strip_prefix(']')?,
                None => path.strip_prefix('.').unwrap_or(path).strip_prefix(&entry.key)?,
            };
            (rest.is_empty() || rest.starts_with(['.', '['])).then_some((&entry.value, entry.position, rest))
        });
        steps.min_by_key(|(_, _, rest)| rest.len())
    }
}
