//! Capstan beside programs that others wrote.
#![cfg(test)]

mod in_memory;
