//! Tools and results in the shapes that LLM providers take.
