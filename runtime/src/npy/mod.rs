//! NumPy's array files. They are streamed in bounded pieces, and a process touches only its own
//! part of an `.npy`.

mod convert;
mod header;
mod read;
mod stripes;
mod write;

pub use header::encode_header;
pub use read::Reader;
pub use write::save;
