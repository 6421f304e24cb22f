//! Cloud controllers over any backend.
