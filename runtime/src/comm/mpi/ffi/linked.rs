//! The table of the library that irc was built against, whichever it is.

use std::mem::transmute;
use std::sync::OnceLock;

use mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Info, MPI_Request};

use super::api::{Api, Constants, Functions, linked_function};

pub fn api() -> &'static Api<MPI_Comm> {
    // A static must be `Send`, which a reference to the table is.
    static API: OnceLock<&Api<MPI_Comm>> = OnceLock::new();
    API.get_or_init(|| Box::leak(Box::new(table())))
}

fn table() -> Api<MPI_Comm> {
    // SAFETY: the addresses are the linked library's, and all its handles wrap one type.
    let call = unsafe { Functions::find(|name| Ok(linked_function(name))) };
    // SAFETY: these are constants, and all handles wrap one type.
    let constants = unsafe {
        Constants {
            world: ffi::RSMPI_COMM_WORLD,
            byte: transmute::<MPI_Datatype, MPI_Comm>(ffi::RSMPI_UINT8_T),
            no_info: transmute::<MPI_Info, MPI_Comm>(ffi::RSMPI_INFO_NULL),
            no_request: transmute::<MPI_Request, MPI_Comm>(ffi::RSMPI_REQUEST_NULL),
            ignore_statuses: ffi::RSMPI_STATUSES_IGNORE.cast(),
            split_shared: ffi::RSMPI_COMM_TYPE_SHARED,
            thread_serialized: ffi::RSMPI_THREAD_SERIALIZED,
        }
    };
    let call = call.expect("a linked function is always found");
    Api { call, constants }
}
