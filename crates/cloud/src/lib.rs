//! The backend trait and its backends.
