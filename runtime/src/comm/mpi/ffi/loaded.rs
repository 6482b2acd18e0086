//! The tables of libraries that are opened at run time.
//!
//! Two binary interfaces cover nearly all: Open MPI's, from version 3, and MPICH's, which Intel
//! MPI, MVAPICH and Cray MPICH share. Each project promises to keep its own.
//!
//! Symbols are looked up in the whole process, as for a linked library, so that a preloaded
//! profiler sees the calls.

use std::ffi::{c_int, c_void};
use std::path::Path;
use std::ptr;

use irc_ir::{Error, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

use super::api::{Api, Constants, Functions};

const MPICH_AND_KIN: [&str; 3] = ["MPICH", "MVAPICH", "Intel"];

/// The same in both interfaces.
const THREAD_SERIALIZED: c_int = 2;

pub enum Loaded {
    OpenMpi(Api<*const c_void>),
    Mpich(Api<c_int>),
}

/// Whether some MPI library's symbols are in the process already.
pub fn is_present() -> bool {
    symbol("MPI_Get_library_version").is_ok()
}

/// Makes a library's symbols the process's for good, as its own plug-ins need.
pub fn open(file: &Path) -> Result<(), libloading::Error> {
    open_with(file, 0)
}

/// As [`open`], for a library that another part of the process has opened for itself.
pub fn share(file: &Path) -> bool {
    open_with(file, libc::RTLD_NOLOAD).is_ok()
}

fn open_with(file: &Path, flags: c_int) -> Result<(), libloading::Error> {
    // SAFETY: the system's MPI library is trusted as any that is linked.
    unsafe { Library::open(Some(file), RTLD_LAZY | RTLD_GLOBAL | flags) }.map(std::mem::forget)
}

/// The table of the library that is in the process.
pub fn identify() -> Result<Loaded> {
    if let Ok(world) = symbol("ompi_mpi_comm_world") {
        return Ok(Loaded::OpenMpi(Api {
            // SAFETY: Open MPI's handles are pointers.
            call: unsafe { Functions::find(symbol) }?,
            constants: Constants {
                world,
                byte: symbol("ompi_mpi_byte")?,
                no_info: symbol("ompi_mpi_info_null")?,
                no_request: symbol("ompi_request_null")?,
                ignore_statuses: ptr::null_mut(),
                split_shared: 0,
                thread_serialized: THREAD_SERIALIZED,
            },
        }));
    }
    let api = Api {
        // SAFETY: MPICH's handles are `int`s. Until the library is known to be of its kin, only a
        // function that takes no handle is called.
        call: unsafe { Functions::find(symbol) }?,
        constants: Constants {
            world: 0x4400_0000,
            byte: 0x4c00_010d,
            no_info: 0x1c00_0000,
            no_request: 0x2c00_0000,
            ignore_statuses: ptr::without_provenance_mut(1),
            split_shared: 1,
            thread_serialized: THREAD_SERIALIZED,
        },
    };
    let name = api.name();
    if !MPICH_AND_KIN.iter().any(|kin| name.contains(kin)) {
        let message = format!("{name} has the binary interface of neither Open MPI nor MPICH");
        return Err(Error::unsupported(message).with_help("build irc against it"));
    }
    Ok(Loaded::Mpich(api))
}

pub(super) fn symbol(name: &str) -> Result<*const c_void> {
    let process = Library::this();
    // SAFETY: any symbol may be read as an address.
    let found = unsafe { process.get::<*const c_void>(name) };
    found
        .map(|address| *address)
        .map_err(|_| Error::device(format!("the MPI library has no `{name}`")))
}
