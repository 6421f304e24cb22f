//! What is measured of Capstan alone. Each benchmark gives its findings as lines of text.

pub mod crashes;
pub mod growth;
pub mod idle;
pub mod render;
pub mod secrets;
pub mod stalled;
