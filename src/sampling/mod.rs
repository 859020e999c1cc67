//! LLM requests, with their limits.
