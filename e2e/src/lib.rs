//! The lab that Capstan's tests and demo run in.
