//! Text for people: escaping, redaction and suggestions.
