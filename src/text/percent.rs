//! Percent encoding, and the `application/x-www-form-urlencoded` lists built from it.

use std::fmt::Write;

/// Escapes all but the characters that are unreserved in a URL.
pub fn percent_encode(text: &str) -> String {
    escape_unless(text, |byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
}

pub(super) fn escape_unless(text: &str, keep: fn(u8) -> bool) -> String {
    let mut out = String::with_capacity(text.len());
    for byte in text.bytes() {
        if keep(byte) {
            out.push(char::from(byte));
        } else {
            let _ = write!(out, "%{byte:02X}");
        }
    }
    out
}

/// A `%` that starts no escape stays as it is; bytes that are not UTF-8 become U+FFFD.
pub fn percent_decode(text: &str) -> String {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let mut out = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    while let [first, tail @ ..] = rest {
        if let (b'%', [high, low, after @ ..]) = (first, tail)
            && let (Some(high), Some(low)) = (digit(high), digit(low))
        {
            out.push((high * 16 + low) as u8);
            rest = after;
        } else {
            out.push(*first);
            rest = tail;
        }
    }
    String::from_utf8_lossy(&out).into_owned()
}

/// A form body or a query string.
pub fn form_encode(pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> String {
    let fields = pairs
        .iter()
        .map(|(name, value)| format!("{}={}", percent_encode(name.as_ref()), percent_encode(value.as_ref())));
    fields.collect::<Vec<_>>().join("&")
}

pub fn form_decode(form: &str) -> Vec<(String, String)> {
    let decode = |part: &str| percent_decode(&part.replace('+', " "));
    form.split('&')
        .filter(|field| !field.is_empty())
        .map(|field| field.split_once('=').unwrap_or((field, "")))
        .map(|(name, value)| (decode(name), decode(value)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_survives_the_round_trip() {
        let pairs = [("scope", "read write"), ("a&b", "1+1=2%"), ("日本", "")];
        let form = form_encode(&pairs);
        assert_eq!(form, "scope=read%20write&a%26b=1%2B1%3D2%25&%E6%97%A5%E6%9C%AC=");
        assert_eq!(form_decode(&form), pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }

    #[test]
    fn broken_escapes_are_kept() {
        assert_eq!(percent_decode("100% %zz %4 %41%ff"), "100% %zz %4 A\u{fffd}");
        assert_eq!(form_decode("a+b&&c=d+e"), [("a b".into(), String::new()), ("c".into(), "d e".into())]);
    }
}
