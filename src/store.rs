//! State files: private, versioned and written atomically.
