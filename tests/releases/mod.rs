//! What a release offered keeps working, and what it stored keeps opening. The Rust API has its own
//! check, in `compiler/tests/released_api`.

mod commands;
mod stored_files;
