//! Cutting a long text into messages that fit.

/// Escaped parts of at most `limit` UTF-16 units, cut at a line's or a word's end where one is
/// near. A part that would be blank is left out, as the platforms refuse those.
pub fn parts(mut text: &str, limit: usize, escape: fn(&str) -> String) -> impl Iterator<Item = String> {
    let pieces = std::iter::from_fn(move || {
        let (piece, rest) = text.split_at(cut(text, limit, escape)?);
        text = rest;
        Some(piece)
    });
    pieces.filter(|piece| !piece.trim().is_empty()).map(escape)
}

/// Where the first part ends. None for an empty text.
fn cut(text: &str, limit: usize, escape: fn(&str) -> String) -> Option<usize> {
    let ends: Vec<usize> = text.char_indices().take(limit).map(|(at, c)| at + c.len_utf8()).collect();
    let fitting = ends.partition_point(|&end| escape(&text[..end]).encode_utf16().count() <= limit);
    let longest = *ends.get(fitting.saturating_sub(1))?;
    if longest == text.len() {
        return Some(longest);
    }
    let after_last = |gap| text[..longest].rfind(gap).map(|at| at + 1).filter(|&end| end > longest / 2);
    Some(after_last('\n').or_else(|| after_last(' ')).unwrap_or(longest))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz::seeded;

    fn split(text: &str, limit: usize) -> Vec<String> {
        parts(text, limit, str::to_owned).collect()
    }

    #[test]
    fn cuts_fall_at_lines_then_at_words_then_anywhere() {
        assert_eq!(split("one\ntwo three four", 16), ["one\ntwo three ", "four"]);
        assert_eq!(split("one two 3\nfour five", 15), ["one two 3\n", "four five"]);
        assert_eq!(split("a bcdefghij", 8), ["a bcdefg", "hij"]);
        assert_eq!(split("exactly ten", 11), ["exactly ten"]);
        assert_eq!(split("a😀😀", 4), ["a😀", "😀"]);
        assert!(split(" \n ", 4).is_empty());
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn parts_fit_and_lose_nothing_but_blank_space(text in "[a&é😀 \n]{0,200}", limit in 5_usize..40) {
            let parts: Vec<_> = parts(&text, limit, |text| text.replace('&', "&amp;")).collect();
            prop_assert!(parts.iter().all(|part| part.encode_utf16().count() <= limit));
            let joined: String = parts.iter().map(|part| part.replace("&amp;", "&")).collect();
            prop_assert_eq!(joined.replace([' ', '\n'], ""), text.replace([' ', '\n'], ""));
        }
    }
}
