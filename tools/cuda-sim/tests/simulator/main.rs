//! Tests of the simulator from outside: each runs itself again under `run`, and calls the driver through cudarc.

mod compile;
mod faults;
mod ffi;
mod harness;
mod kernels;
