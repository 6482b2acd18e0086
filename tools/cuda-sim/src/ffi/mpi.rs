//! What the simulator can learn of the MPI library in its process.

use std::ffi::{CStr, c_int};

pub fn is_running() -> bool {
    mpi_says(c"MPI_Initialized") && !mpi_says(c"MPI_Finalized")
}

/// The answer of `MPI_Initialized` or `MPI_Finalized`. A process without MPI says no.
fn mpi_says(question: &CStr) -> bool {
    type Question = Option<extern "C" fn(&mut c_int) -> c_int>;
    // SAFETY: both functions have this type, and a null pointer is `None`.
    let ask: Question =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, question.as_ptr())) };
    let mut answer = 0;
    ask.is_some_and(|ask| ask(&mut answer) == 0) && answer != 0
}
