//! Registered names: the template, sanitising, the length cap, and hash suffixes.
//!
//! Everything here is decided from the config and one server's own list, so that no server's
//! arrival can rename another's tools.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::fmt;

use sha2::{Digest, Sha256};

use crate::config::Settings;

/// An underscore and eight hex digits.
const HASH_SUFFIX_LEN: usize = 9;

/// The rules that turn a server's own names into registered ones. Build it anew on every reload.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Naming {
    template: String,
    max_len: usize,
    reserved: HashSet<String>,
    spaces: Vec<Namespace>,
}

/// The names that the template can give to one server.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Namespace {
    server: String,
    full: Frame,
    /// With the server's name shortened, for when the full frame leaves the tool too little room.
    short: Frame,
}

/// The template with the server filled in, split where the tool goes.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Frame {
    before: String,
    after: String,
}

/// Something that wants a name.
pub struct Claim<'a> {
    pub original: &'a str,
    /// Made by us, not the server: it yields to the server's own tools.
    pub generated: bool,
}

/// Why a name carries a hash.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Renamed {
    TooLong,
    ClashWithSibling,
    ClashWithServer(String),
}

impl fmt::Display for Renamed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLong => f.write_str("its full name is longer than tool_name_max"),
            Self::ClashWithSibling => f.write_str("its name would clash with another of this server's"),
            Self::ClashWithServer(other) => write!(f, "its name could clash with one of server '{other}'"),
        }
    }
}

/// Replaces every character outside `[A-Za-z0-9_]` with an underscore.
fn sanitize(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
}

impl Naming {
    /// `servers` names every configured server, whether or not it has ever connected.
    pub fn new<'a>(settings: &Settings, servers: impl IntoIterator<Item = &'a str>) -> Self {
        let (template, max_len) = (settings.tool_name.as_str(), settings.tool_name_max);
        let fixed = Frame::new(template, "").len();
        let short_len = (max_len.saturating_sub(fixed + HASH_SUFFIX_LEN) / 2).max(1);
        let spaces = servers.into_iter().map(|server| {
            let label = sanitize(server);
            let short = Frame::new(template, &label[..label.len().min(short_len)]);
            Namespace { server: server.to_owned(), full: Frame::new(template, &label), short }
        });
        let reserved = settings.reserved_tools.iter().cloned().collect();
        Self { template: template.to_owned(), max_len, reserved, spaces: spaces.collect() }
    }

    /// Whether no server may have this name.
    pub fn is_protected(&self, name: &str) -> bool {
        self.reserved.contains(name) || super::Builtin::named(name).is_some()
    }

    /// The server that a tool of this name would come from, if the name tells.
    pub fn server_of(&self, name: &str) -> Option<&str> {
        self.owner(name, |space| &space.full).or_else(|| self.owner(name, |space| &space.short))
    }

    pub fn is_server(&self, name: &str) -> bool {
        self.spaces.iter().any(|space| space.server == name)
    }

    /// Whether `name` reads as a registered or dotted name of some configured server.
    pub fn looks_qualified(&self, name: &str) -> bool {
        self.server_of(name).is_some() || super::dot_splits(name).any(|(server, _)| self.is_server(server))
    }

    /// Of the servers whose frame holds `name`, the one with the longest: `mcp_a_b_c` is `a_b`'s,
    /// not `a`'s. Between `a_b` and `a-b` it is the one that needed no sanitising.
    fn owner(&self, name: &str, frame: fn(&Namespace) -> &Frame) -> Option<&str> {
        if !self.template.contains("{server}") {
            return None;
        }
        self.spaces
            .iter()
            .filter(|space| frame(space).holds(name))
            .min_by_key(|space| (usize::MAX - frame(space).len(), !is_clean(&space.server), &space.server))
            .map(|space| space.server.as_str())
    }

    /// The name as the template alone gives it.
    pub fn plain(&self, server: &str, original: &str) -> String {
        Frame::new(&self.template, &sanitize(server)).around(&sanitize(original))
    }

    /// A name for each claim, all different. With `overrides`, other servers' namespaces don't count.
    pub fn assign(&self, server: &str, claims: &[Claim], overrides: bool) -> Vec<(String, Option<Renamed>)> {
        let frame = Frame::new(&self.template, &sanitize(server));
        let plain: Vec<String> = claims.iter().map(|claim| frame.around(&sanitize(claim.original))).collect();
        let rank = |claim: &Claim| (claim.generated, !is_clean(claim.original));
        // A name goes to the one best claim, or to none if the best are level.
        let mut best = HashMap::new();
        for (name, claim) in plain.iter().zip(claims) {
            let (leading, holders) = best.entry(name.as_str()).or_insert((rank(claim), 0_usize));
            match rank(claim).cmp(leading) {
                Ordering::Less => (*leading, *holders) = (rank(claim), 1),
                Ordering::Equal => *holders += 1,
                Ordering::Greater => {}
            }
        }

        let mut taken: HashSet<String> = plain.iter().cloned().collect();
        let assign_one = |(name, claim): (&String, &Claim)| {
            let other_owner = self.owner(name, |space| &space.full).filter(|&owner| owner != server);
            let reason = match other_owner {
                _ if name.len() > self.max_len => Renamed::TooLong,
                Some(owner) if !overrides => Renamed::ClashWithServer(owner.to_owned()),
                _ if best[name.as_str()] != (rank(claim), 1) => Renamed::ClashWithSibling,
                _ => return (name.clone(), None),
            };
            let hashed = self.hashed(server, claim, &|candidate| taken.contains(candidate));
            taken.insert(hashed.clone());
            (hashed, Some(reason))
        };
        plain.iter().zip(claims).map(assign_one).collect()
    }

    /// A readable stem and a hash of the claim, within the length cap, that is not yet `taken`.
    pub fn hashed(&self, server: &str, claim: &Claim, taken: &dyn Fn(&str) -> bool) -> String {
        let tool = sanitize(claim.original);
        let full = Frame::new(&self.template, &sanitize(server));
        let frame = match self.spaces.iter().find(|space| space.server == server) {
            Some(space) if full.around(&tool).len() + HASH_SUFFIX_LEN > self.max_len => &space.short,
            _ => &full,
        };
        let mut digest = Sha256::digest(format!("{server}\0{}\0{}", claim.original, claim.generated));
        // Each round draws a fresh one of 2^32 suffixes, and only so many names can be taken.
        loop {
            let hash = format!("_{:08x}", u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]));
            let name = frame.around_hashed(&tool, &hash, self.max_len);
            if !taken(&name) && !self.is_protected(&name) {
                return name;
            }
            digest = Sha256::digest(digest);
        }
    }
}

fn is_clean(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl Frame {
    fn new(template: &str, server_label: &str) -> Self {
        let fill = |part: &str| -> String {
            let portable = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
            part.replace("{server}", server_label).chars().map(portable).collect()
        };
        let (before, after) = template.split_once("{tool}").unwrap_or((template, ""));
        let before = fill(before);
        Self { before: if before.is_empty() { before } else { lead_with_letter(before) }, after: fill(after) }
    }

    fn len(&self) -> usize {
        self.before.len() + self.after.len()
    }

    fn holds(&self, name: &str) -> bool {
        name.len() > self.len() && name.starts_with(&self.before) && name.ends_with(&self.after)
    }

    fn around(&self, tool: &str) -> String {
        lead_with_letter([&self.before, tool, &self.after].concat())
    }

    /// Cuts the tool's name to make room, and the frame too if that is not enough.
    fn around_hashed(&self, tool: &str, hash: &str, max_len: usize) -> String {
        let mut name = lead_with_letter([&self.before, tool].concat());
        let after = if self.len() + hash.len() < max_len { self.after.as_str() } else { "" };
        name.truncate(max_len.saturating_sub(hash.len() + after.len()));
        name + hash + after
    }
}

/// Gemini refuses a name that starts with a digit or a hyphen.
fn lead_with_letter(mut name: String) -> String {
    if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        name.insert(0, '_');
    }
    name
}
