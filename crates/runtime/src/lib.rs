//! What every Capstan operator needs.
