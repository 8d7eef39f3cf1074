//! Where a document's fields are in its file.

/// The line of a value, and of everything written inside it. A field's line is its key's.
#[derive(Debug, Default)]
pub struct Lines {
    pub(super) line: u32,
    /// A mapping's fields as written, repeats included, or a list's items with empty keys.
    pub(super) children: Vec<(Box<str>, Lines)>,
    pub(super) is_list: bool,
}

impl Lines {
    pub(super) fn leaf(line: u32) -> Self {
        Self {
            line,
            ..Self::default()
        }
    }

    /// The line in the file, from 1.
    pub fn line(&self) -> u32 {
        self.line
    }

    /// The lines of the field at `path`, in which a list index is written as a number. For a field
    /// that is absent or comes from an alias, this returns the nearest enclosing field.
    pub fn find(&self, path: &[&str]) -> &Self {
        let Some((step, rest)) = path.split_first() else {
            return self;
        };
        let child = if self.is_list {
            step.parse()
                .ok()
                .and_then(|index: usize| self.children.get(index))
        } else {
            self.children.iter().rfind(|(key, _)| **key == **step)
        };
        child.map_or(self, |(_, child)| child.find(rest))
    }

    /// The line on which a mapping's key is written for the second time.
    pub(crate) fn repeat_of(&self, key: &str) -> Option<u32> {
        self.children
            .iter()
            .filter(|(name, _)| **name == *key)
            .nth(1)
            .map(|(_, child)| child.line)
    }
}
