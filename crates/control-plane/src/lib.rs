//! The control-plane provider.
