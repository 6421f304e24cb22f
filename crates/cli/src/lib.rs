//! Capstan's command-line tool.
