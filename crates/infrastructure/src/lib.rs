//! The infrastructure provider.
