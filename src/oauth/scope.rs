//! A set of scopes, in the order in which they were first named.

use std::fmt;

const MAX_SCOPES: usize = 512;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope(Vec<String>);

impl Scope {
    pub fn of(list: Option<&str>) -> Self {
        Self::default().with(list.unwrap_or_default())
    }

    /// Adds the scopes of a space-separated list.
    pub fn with(mut self, list: &str) -> Self {
        for name in list.split_whitespace() {
            if self.0.len() < MAX_SCOPES && !self.has(name) {
                self.0.push(name.to_owned());
            }
        }
        self
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|own| own == name)
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|name| self.has(name))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value of a `scope` parameter, which is left out when empty.
    pub fn parameter(&self) -> Option<String> {
        (!self.is_empty()).then(|| self.to_string())
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(" "))
    }
}
