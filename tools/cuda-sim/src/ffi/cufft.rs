//! The part of cuFFT that transforms batches of lines.

#![allow(non_snake_case)]

use std::ffi::c_int;

use super::{Out, put, status, with_driver};
use crate::driver::{Driver, FftSides, FftType, Handle, Lines, StreamHandle};
use crate::error::{Result, Status, bail, ensure};

/// Runs an entry point, and gives a `cufftResult`.
fn call(entry_point: &str, body: impl FnOnce(&mut Driver) -> Result) -> u32 {
    match status(entry_point, || with_driver(body)) {
        Status::Success => 0,
        Status::InvalidHandle => 1,
        Status::InvalidValue => 4,
        Status::NotInitialized | Status::InvalidContext => 7,
        // CUFFT_EXEC_FAILED
        _ => 6,
    }
}

fn handle(plan: c_int) -> Handle {
    Handle(plan as usize)
}

fn fft_type(code: u32) -> Result<FftType> {
    let sides = match code & !0x40 {
        0x29 => FftSides::Complex,
        0x2a => FftSides::FromReal,
        0x2c => FftSides::ToReal,
        _ => bail!(InvalidValue, "{code:#x} is not a cufftType"),
    };
    let element = if code & 0x40 == 0 { 4 } else { 8 };
    Ok(FftType { sides, element })
}

fn positive(name: &str, value: Option<&i64>) -> Result<usize> {
    match value {
        Some(&value) if value > 0 => Ok(value as usize),
        _ => bail!(InvalidValue, "{name} is null or not positive"),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cufftCreate(out: Out<c_int>) -> u32 {
    call("cufftCreate", |driver| {
        put(out, driver.create_fft()?.0 as c_int)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cufftDestroy(plan: c_int) -> u32 {
    call("cufftDestroy", |driver| driver.destroy_fft(handle(plan)))
}

#[unsafe(no_mangle)]
extern "C" fn cufftSetAutoAllocation(plan: c_int, allocates: c_int) -> u32 {
    call("cufftSetAutoAllocation", |driver| {
        driver.set_fft_allocation(handle(plan), allocates != 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cufftSetStream(plan: c_int, stream: StreamHandle) -> u32 {
    call("cufftSetStream", |driver| {
        driver.set_fft_stream(handle(plan), stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cufftSetWorkArea(plan: c_int, address: u64) -> u32 {
    call("cufftSetWorkArea", |driver| {
        driver.set_fft_work_area(handle(plan), address)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cufftMakePlanMany64(
    plan: c_int,
    rank: c_int,
    length: Option<&i64>,
    in_embedding: Option<&i64>,
    in_stride: i64,
    in_distance: i64,
    out_embedding: Option<&i64>,
    out_stride: i64,
    out_distance: i64,
    code: u32,
    count: i64,
    work_bytes: Out<usize>,
) -> u32 {
    call("cufftMakePlanMany64", |driver| {
        ensure!(rank == 1, InvalidValue, "only rank 1 is simulated");
        let lines = Lines {
            ty: fft_type(code)?,
            length: positive("the length", length)?,
            count: positive("the batch", Some(&count))?,
        };
        let [before, after] = lines.extents();
        let sides = [
            (in_embedding, in_stride, in_distance, before),
            (out_embedding, out_stride, out_distance, after),
        ];
        for (embedding, stride, distance, extent) in sides {
            let is_packed = (stride, distance) == (1, extent as i64);
            ensure!(
                positive("an embedding", embedding)? >= extent && is_packed,
                InvalidValue,
                "only packed lines are simulated, and these have {extent} elements"
            );
        }
        put(work_bytes, driver.plan_fft(handle(plan), lines)?)
    })
}

fn execute(plan: c_int, code: u32, from: u64, to: u64, direction: c_int) -> u32 {
    call("cufftExec", |driver| {
        ensure!(
            direction.abs() == 1,
            InvalidValue,
            "a direction of {direction}"
        );
        driver.fft(handle(plan), fft_type(code)?, [from, to], direction == 1)
    })
}

macro_rules! export_transforms {
    ($precision:literal, $complex:ident, $from_real:ident, $to_real:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $complex(plan: c_int, from: u64, to: u64, direction: c_int) -> u32 {
            execute(plan, $precision | 0x29, from, to, direction)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $from_real(plan: c_int, from: u64, to: u64) -> u32 {
            execute(plan, $precision | 0x2a, from, to, -1)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $to_real(plan: c_int, from: u64, to: u64) -> u32 {
            execute(plan, $precision | 0x2c, from, to, 1)
        }
    };
}

export_transforms!(0, cufftExecC2C, cufftExecR2C, cufftExecC2R);
export_transforms!(0x40, cufftExecZ2Z, cufftExecD2Z, cufftExecZ2D);
