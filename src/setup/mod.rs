//! Changing the config file: edits, imports and the catalog.
