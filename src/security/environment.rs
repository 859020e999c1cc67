//! What a child process may see of our environment.

use std::collections::HashMap;
use std::env;
use std::ffi::{OsStr, OsString};

const INHERITED: &[&str] = &["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TERM", "SHELL", "TMPDIR"];

/// A child's whole environment: the few harmless variables of ours, then its entry's `env`.
pub fn for_child<K: AsRef<OsStr>, V: AsRef<OsStr>>(
    configured: impl IntoIterator<Item = (K, V)>,
) -> HashMap<OsString, OsString> {
    let configured =
        configured.into_iter().map(|(name, value)| (name.as_ref().into(), value.as_ref().into()));
    inherited().chain(configured).collect()
}

/// The variables of ours that any child may see.
pub fn inherited() -> impl Iterator<Item = (OsString, OsString)> {
    env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited))
}

fn is_inherited(name: &str) -> bool {
    INHERITED.contains(&name) || name.starts_with("XDG_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_variables_pass() {
        assert!(["PATH", "XDG_CACHE_HOME"].into_iter().all(is_inherited));
        assert!(!["OPENAI_API_KEY", "HTTPS_PROXY", "LD_PRELOAD", "path"].into_iter().any(is_inherited));
    }

    #[test]
    fn configured_variables_win() {
        let environment = for_child([("PATH", "/opt/bin"), ("TOKEN", "t")]);
        assert_eq!(environment[OsStr::new("PATH")], "/opt/bin");
        assert_eq!(environment[OsStr::new("TOKEN")], "t");
    }
}
