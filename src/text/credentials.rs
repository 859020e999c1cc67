//! Recognising credentials by their shape, or by the name in front of them.
//!
//! This is one pass over the bytes rather than a regular expression: it runs on every log line and on
//! errors of any size, so it must take linear time and no memory at rest. Every span begins and ends
//! beside an ASCII byte, and so on a character boundary.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

/// Begins the tokens we issue. Only their hashes are stored, so this is how we know one in a text.
pub const TOKEN_PREFIX: &str = "hmd_";

/// How well-known keys begin, and how many characters must follow.
const KEY_SHAPES: &[(&str, usize)] = &[
    (TOKEN_PREFIX, 20),
    ("sk-", 6),
    ("sk_live_", 8),
    ("sk_test_", 8),
    ("ghp_", 1),
    ("gho_", 4),
    ("ghu_", 4),
    ("ghs_", 4),
    ("ghr_", 4),
    ("github_pat_", 4),
    ("glpat-", 8),
    ("xoxb-", 8),
    ("xoxp-", 8),
    ("xapp-", 8),
    ("AKIA", 16),
    ("AIza", 30),
];

const CREDENTIAL_WORDS: &str = "key pass passwd pwd pat auth authorization cookie credential credentials";
/// These count even when run together with another word, as in `PGPASSWORD`.
const CREDENTIAL_ENDINGS: &[&str] =
    &["token", "secret", "password", "passphrase", "apikey", "accesskey", "secretkey", "privatekey"];
/// A name that ends in one of these says something about a credential and does not hold one.
const DESCRIPTIVE_WORDS: &str = "url uri endpoint host domain path file dir sock name user username id type \
    method mode provider scheme scope scopes prefix env store";
/// What follows "bearer" in a sentence or a challenge.
const BEARER_PROSE: &str = "token tokens auth authentication authorization scheme realm error scope \
    resource_metadata";
/// What follows the colon in a message such as "API_KEY: not set".
const EXPLANATIONS: &str = "a add an can cannot check could denied empty expected expired failed field invalid \
    is it missing must no not please put required run see set should the this too unknown unset use value";

const MAX_NAME_BYTES: usize = 64;
/// A value that is let through is searched again from its start, so only short ones may be.
const MAX_HARMLESS_BYTES: usize = 128;
/// How far to look for a closing quote.
const MAX_LOOKAHEAD: usize = 8192;
/// The backslashes before a quote in JSON that was encoded three more times.
const MAX_QUOTE_ESCAPES: usize = 7;

/// Whether a setting, variable or header of this name holds a credential.
pub fn is_credential_name(name: &str) -> bool {
    name != "PWD"
        && words_backwards(name).any(is_credential_word)
        && words_backwards(name).next().is_some_and(|last| !is_one_of(last, DESCRIPTIVE_WORDS))
}

/// Whether a field of this name holds a credential. Stricter than for a setting: `token_count` does not.
pub fn is_credential_field(name: &str) -> bool {
    name != "PWD" && words_backwards(trailing_name(name)).next().is_some_and(is_credential_word)
}

/// Where the credentials in `text` are, in order.
pub fn find(text: &str) -> Vec<Range<usize>> {
    let bytes = text.as_bytes();
    let mut spans = Vec::new();
    let mut at = 0;
    while let Some(byte) = bytes.get(at) {
        let found = match byte {
            b':' if bytes[at..].starts_with(b"://") => url_password(bytes, at + 3),
            b':' | b'=' => named_value(text, at),
            b'-' => private_key(text, at),
            b'A'..=b'Z' | b'a'..=b'z' if starts_word(bytes, at) => {
                known_key(bytes, at).or_else(|| bearer(text, at)).or_else(|| basic(bytes, at))
            }
            _ => None,
        };
        at = found.as_ref().map_or(at + 1, |span| span.end);
        spans.extend(found);
    }
    spans
}

/// The words of a name, last first, split at punctuation, digits and `camelCase` humps.
fn words_backwards(mut name: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let bytes = name.as_bytes();
        let end = bytes.iter().rposition(u8::is_ascii_alphabetic)? + 1;
        let is_break = |pair: &[u8]| {
            !pair[0].is_ascii_alphabetic() || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
        };
        let start = bytes[..end].windows(2).rposition(is_break).map_or(0, |at| at + 1);
        let word = &name[start..end];
        name = &name[..start];
        Some(word)
    })
}

/// `list` is separated by spaces.
fn is_one_of(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| word.eq_ignore_ascii_case(listed))
}

fn is_credential_word(word: &str) -> bool {
    let ends_with =
        |ending: &&str| word[word.len().saturating_sub(ending.len())..].eq_ignore_ascii_case(ending);
    word.len() >= "key".len()
        && (is_one_of(word, CREDENTIAL_WORDS) || CREDENTIAL_ENDINGS.iter().any(ends_with))
}

/// A word also starts after a written-out `\n`, a `%20` or a colour sequence.
fn starts_word(bytes: &[u8], at: usize) -> bool {
    match &bytes[..at] {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', _, _] | [.., b'0'..=b'9', b'm'] | [] => true,
        [.., before] => !before.is_ascii_alphanumeric(),
    }
}

/// The end of the run of bytes that starts at `from` and satisfies `wanted`.
fn run_end(bytes: &[u8], from: usize, wanted: impl Fn(u8) -> bool) -> usize {
    from + bytes[from..].iter().take_while(|&&byte| wanted(byte)).count()
}

/// The position after `prefix`, if it stands at `at` in either case.
fn after(bytes: &[u8], at: usize, prefix: &str) -> Option<usize> {
    let end = at + prefix.len();
    bytes.get(at..end)?.eq_ignore_ascii_case(prefix.as_bytes()).then_some(end)
}

fn is_key_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn is_value_byte(byte: u8) -> bool {
    !byte.is_ascii_control() && !b" &,;\"'`\\".contains(&byte)
}

fn known_key(bytes: &[u8], at: usize) -> Option<Range<usize>> {
    if bytes[at..].starts_with(b"eyJ") {
        let end = run_end(bytes, at, |byte| is_key_byte(byte) || byte == b'.');
        return (end - at >= 32).then_some(at..end); // a JSON Web Token
    }
    KEY_SHAPES.iter().find_map(|&(prefix, shortest)| {
        let body = after(bytes, at, prefix)?;
        let end = run_end(bytes, body, is_key_byte);
        (end - body >= shortest).then_some(at..end)
    })
}

fn bearer(text: &str, at: usize) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    let label_end = after(bytes, at, "bearer")?;
    let start = run_end(bytes, label_end, is_blank);
    if start == label_end {
        return None;
    }
    let end = run_end(bytes, start, is_value_byte);
    let word = text[start..end].split('=').next()?.trim_end_matches(['.', ':', ')']);
    (!is_placeholder(word) && !is_one_of(word, BEARER_PROSE)).then_some(start..end)
}

/// "Basic" is an everyday word, so what follows must decode to `user:password`.
fn basic(bytes: &[u8], at: usize) -> Option<Range<usize>> {
    let start = run_end(bytes, after(bytes, at, "basic ")?, is_blank);
    let end = run_end(bytes, start, |byte| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/'));
    let decoded = String::from_utf8(STANDARD_NO_PAD.decode(&bytes[start..end]).ok()?).ok()?;
    decoded.contains(':').then(|| start..run_end(bytes, end, |byte| byte == b'='))
}

fn url_password(bytes: &[u8], start: usize) -> Option<Range<usize>> {
    let end = run_end(bytes, start, |byte| !byte.is_ascii_whitespace() && !b"/\"".contains(&byte));
    let authority = &bytes[start..end];
    let user_info = &authority[..memchr::memrchr(b'@', authority)?];
    let colon = memchr::memchr(b':', user_info)?;
    // Some services take a key as the user name, with a short or empty password.
    let hidden_from = if colon >= 20 { start } else { start + colon + 1 };
    Some(hidden_from..start + user_info.len()).filter(|span| !span.is_empty())
}

fn private_key(text: &str, at: usize) -> Option<Range<usize>> {
    const LABEL_END: &str = "PRIVATE KEY-----";
    let bytes = text.as_bytes();
    let label = after(bytes, at, "-----BEGIN ")?;
    let label_end = run_end(bytes, label, |byte| byte.is_ascii_uppercase() || byte == b' ');
    let body = after(bytes, label_end, "-----").filter(|&body| text[..body].ends_with(LABEL_END))?;
    Some(at..text[body..].find(LABEL_END).map_or(text.len(), |end| body + end + LABEL_END.len()))
}

/// The value in `name=value`, `name: value` or `"name": "value"`, given where the separator is.
fn named_value(text: &str, separator: usize) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    let before = text[..separator].trim_end_matches(' ');
    let unquoted = before.strip_suffix(['"', '\'']).map(|rest| rest.trim_end_matches('\\'));
    let name = trailing_name(unquoted.unwrap_or(before));
    if !is_credential_field(name) || matches!(bytes.get(separator + 1), Some(b':' | b'=')) {
        return None;
    }
    let mut words = words_backwards(name);
    let last = words.next()?;
    let is_assignment = bytes[separator] == b'=';
    // "Unexpected token: }" and "unknown key: 'colour'" are sentences.
    let is_everyday_word = words.next().is_none() && is_one_of(last, "key token auth pass pat");
    let may_be_prose = !is_assignment && unquoted.is_none() && is_everyday_word;
    // In `token= next`, the value is empty.
    let is_tight = is_assignment && before.len() == separator;
    let start = if is_tight { separator + 1 } else { run_end(bytes, separator + 1, is_blank) };
    let first_word = &text[start..run_end(bytes, start, |byte| byte.is_ascii_alphabetic())];
    let stands_alone = bytes.get(start + first_word.len()).is_none_or(|&byte| !is_value_byte(byte));
    if !is_assignment && stands_alone && is_one_of(first_word, EXPLANATIONS) {
        return None;
    }
    let quoted = quoted_value(bytes, start);
    let span = match quoted.clone() {
        Some(span) => span,
        None if is_one_of(last, "authorization cookie") && !is_assignment => {
            start..run_end(bytes, start, |byte| !byte.is_ascii_control() && !b"\"'`\\".contains(&byte))
        }
        None if matches!(bytes.get(start), Some(b'{' | b'[')) => return None,
        None if unquoted.is_some() => start..run_end(bytes, start, |b| is_value_byte(b) && b != b'}'),
        None => start..run_end(bytes, start, is_value_byte),
    };
    let value = &text[span.clone()];
    let is_prose = may_be_prose && !looks_random(value);
    let is_literal = quoted.is_none() && is_one_of(value, "null none true false");
    let is_harmless = is_prose || is_literal || is_placeholder(value);
    (!is_harmless || value.len() > MAX_HARMLESS_BYTES).then_some(span)
}

fn trailing_name(text: &str) -> &str {
    let length = text.bytes().rev().take(MAX_NAME_BYTES).take_while(|&byte| is_key_byte(byte)).count();
    let start = text.len() - length;
    let follows_escape = text[..start].ends_with('\\') && text[start..].starts_with(['n', 'r', 't']);
    &text[start + usize::from(follows_escape)..]
}

/// The inside of the string that opens at `at`, whose quotes may themselves be escaped.
fn quoted_value(bytes: &[u8], at: usize) -> Option<Range<usize>> {
    let start = run_end(bytes, at, |byte| byte == b'\\').min(at + MAX_QUOTE_ESCAPES) + 1;
    let quote = bytes.get(at..start).filter(|quote| matches!(quote.last(), Some(b'"' | b'\'')))?;
    let mut end = start;
    while end < bytes.len().min(start + MAX_LOOKAHEAD) && bytes[end] != b'\n' {
        if bytes[end..].starts_with(quote) {
            return Some(start..end);
        }
        end += if bytes[end] == b'\\' { 2 } else { 1 };
    }
    Some(start..run_end(bytes, start, |byte| byte != b'\n'))
}

fn looks_random(value: &str) -> bool {
    value.len() >= 8 && value.contains(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic)
}

/// Nothing, or what a message shows in place of a value: `${VAR}`, `<token>`, `...`, `[REDACTED]`.
fn is_placeholder(value: &str) -> bool {
    let value = value.strip_prefix("Bearer ").unwrap_or(value);
    value.starts_with("${")
        || value.starts_with("$${")
        || (value.starts_with('<') && value.ends_with('>'))
        || value.trim_start_matches(super::REDACTED).chars().all(|c| ".…*)".contains(c))
}
