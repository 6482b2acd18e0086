//! The part of MPI's C interface that irc uses, as a table.
//!
//! Libraries differ in the values of their constants and in the type of a handle, `H`: a pointer in
//! Open MPI, and an `int` in MPICH. Within one library all kinds of handle are alike.

use std::ffi::{c_char, c_int, c_void};
use std::mem::transmute;

use irc_ir::Result;

/// A handle of some MPI library.
pub trait Handle: Copy + 'static {}

impl<H: Copy + 'static> Handle for H {}

pub struct Api<H> {
    pub(super) call: Functions<H>,
    pub(super) constants: Constants<H>,
}

// SAFETY: the table never changes, and a handle is not tied to a thread. Its users keep to MPI's
// threading level.
unsafe impl<H> Sync for Api<H> {}

pub(super) struct Constants<H> {
    pub world: H,
    pub byte: H,
    pub no_info: H,
    pub no_request: H,
    pub ignore_statuses: *mut c_void,
    pub split_shared: c_int,
    pub thread_serialized: c_int,
}

macro_rules! functions {
    ($($field:ident = $symbol:ident($($param:ty),*);)*) => {
        pub(super) struct Functions<H> {
            $(pub $field: unsafe extern "C" fn($($param),*) -> c_int,)*
        }

        impl<H> Functions<H> {
            /// # Safety
            /// `find` gives the addresses of a library that is never unloaded, and whose handles
            /// are passed as `H` is.
            #[allow(clippy::missing_transmute_annotations)]
            pub unsafe fn find(find: impl Fn(&str) -> Result<*const c_void>) -> Result<Self> {
                Ok(Self {
                    // SAFETY: the standard gives the function this type.
                    $($field: unsafe { transmute(find(stringify!($symbol))?) },)*
                })
            }
        }

        /// Where a function of the library that irc was built against is.
        #[cfg(feature = "mpi")]
        pub(super) fn linked_function(name: &str) -> *const c_void {
            match name {
                $(stringify!($symbol) => mpi::ffi::$symbol as *const c_void,)*
                _ => unreachable!("{name} is not in the table"),
            }
        }
    };
}

type In = *const c_void;
type Out = *mut c_void;
type Ints = *const c_int;

functions! {
    get_library_version = MPI_Get_library_version(*mut c_char, *mut c_int);
    init_thread = MPI_Init_thread(*mut c_int, *mut *mut *mut c_char, c_int, *mut c_int);
    initialized = MPI_Initialized(*mut c_int);
    finalized = MPI_Finalized(*mut c_int);
    query_thread = MPI_Query_thread(*mut c_int);
    finalize = MPI_Finalize();
    abort = MPI_Abort(H, c_int);

    comm_rank = MPI_Comm_rank(H, *mut c_int);
    comm_size = MPI_Comm_size(H, *mut c_int);
    comm_dup = MPI_Comm_dup(H, *mut H);
    comm_split_type = MPI_Comm_split_type(H, c_int, c_int, H, *mut H);
    comm_group = MPI_Comm_group(H, *mut H);
    comm_create_group = MPI_Comm_create_group(H, H, c_int, *mut H);
    comm_free = MPI_Comm_free(*mut H);
    group_incl = MPI_Group_incl(H, c_int, Ints, *mut H);
    group_free = MPI_Group_free(*mut H);

    allgather = MPI_Allgather(In, c_int, H, Out, c_int, H, H);
    allgatherv = MPI_Allgatherv(In, c_int, H, Out, Ints, Ints, H, H);
    bcast = MPI_Bcast(Out, c_int, H, c_int, H);

    isend = MPI_Isend(In, c_int, H, c_int, c_int, H, *mut H);
    irecv = MPI_Irecv(Out, c_int, H, c_int, c_int, H, *mut H);
    ialltoallv = MPI_Ialltoallv(In, Ints, Ints, H, Out, Ints, Ints, H, H, *mut H);
    testall = MPI_Testall(c_int, *mut H, *mut c_int, Out);
    waitall = MPI_Waitall(c_int, *mut H, Out);
}
