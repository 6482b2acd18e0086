//! The functions of buffers. jaxlib may call them with Python's lock held.

use std::ffi::c_int;
use std::slice;

use irc_ir::schedule::Target;
use irc_ir::{ArrayType, Error, IndexBox, Result, ensure};
use itertools::izip;

use super::abi::{self, FromHost, Handle, Lent, Lookup, On, Query, ToHost, elements};
use super::status::Event;
use crate::buffer::{Buffer, ONLY};
use crate::client::Device;

pub fn from_host(args: &mut FromHost) -> Result<()> {
    let ty = ArrayType::new(abi::dtype(args.element_type)?, args.shape.get());
    ty.check()?;
    let device = args.memory.or(args.device);
    let device = device.ok_or_else(|| Error::new("the array is given no device"))?;

    // Trailing dimensions that leave no gap make one run.
    let mut outer = args.strides.get();
    let mut run = ty.bytes();
    if !outer.is_empty() && !ty.is_empty() {
        run = ty.dtype.size() as i64;
        while let [rest @ .., stride] = outer
            && (*stride == run || ty.shape[rest.len()] == 1)
        {
            run *= ty.shape[rest.len()];
            outer = rest;
        }
    }
    // SAFETY: the offsets are those of the array's own runs, which jaxlib keeps as they are until
    // it is told that they have been read.
    let run_at = |offset| unsafe { elements(args.data.wrapping_offset(offset), run as usize) };
    let buffer = if run == ty.bytes() {
        Buffer::upload(device, ty, run_at(0))?
    } else {
        let mut packed = Vec::new();
        let reserved = packed.try_reserve_exact(ty.bytes() as usize);
        reserved.map_err(|_| Error::out_of_memory(format!("there is no memory to pack {ty}")))?;
        for index in IndexBox::of_shape(&ty.shape[..outer.len()]).points() {
            let offset: i64 = izip!(&index, outer).map(|(i, stride)| i * stride).sum();
            packed.extend_from_slice(run_at(offset as isize));
        }
        Buffer::upload(device, ty, &packed)?
    };
    args.buffer.write(Box::new(buffer));
    args.done_with_data.write(Event::done());
    Ok(())
}

pub fn to_host(args: &mut ToHost) -> Result<()> {
    let ty = &args.buffer.ty;
    let size = ty.bytes() as usize;
    if args.destination.is_null() && size > 0 {
        args.size = size;
        args.event.write(None);
        return Ok(());
    }
    let order = args.layout.map(|layout| layout.minor_to_major.get());
    ensure!(
        order.is_none_or(|order| order.iter().rev().is_sorted()),
        Unsupported: "an array can be read only in row-major order"
    );
    if size > 0 {
        ensure!(
            args.size >= size,
            "{ty} does not fit in {} bytes",
            args.size
        );
        // SAFETY: jaxlib lends that many bytes for writing until the event is ready.
        let bytes = unsafe { slice::from_raw_parts_mut(args.destination, size) };
        args.buffer.download(bytes)?;
    }
    args.event.write(Some(Event::done()));
    Ok(())
}

pub fn copy(args: &mut Lookup<Buffer, &Device, Box<Buffer>>) -> Result<()> {
    args.answer.write(Box::new(args.handle.copy_to(args.key)?));
    Ok(())
}

/// Only a GPU may still be at work after a call.
pub fn ready_event(args: &mut Query<Buffer, Box<Event>>) -> Result<()> {
    let waited = args.handle.contents().and_then(|contents| {
        let runtime = contents.runtime();
        match runtime.config().target {
            Target::Cpu => Ok(()),
            Target::Cuda => runtime.synchronize(),
        }
    });
    args.answer(Box::new(Event(waited)))
}

pub fn element_type(args: &mut Query<Buffer, c_int>) -> Result<()> {
    args.answer(abi::element_type(args.handle.ty.dtype))
}

pub fn dimensions(args: &mut Query<Buffer, Lent<i64>>) -> Result<()> {
    args.answer(Lent::new(&args.handle.ty.shape))
}

pub fn dynamic_dimensions(args: &mut Query<Buffer, Lent<usize>>) -> Result<()> {
    args.answer(Lent::new(&[]))
}

/// With its margins and padding.
pub fn size(args: &mut Query<Buffer, usize>) -> Result<()> {
    args.answer(args.handle.contents()?.decl().layout.bytes())
}

pub fn device(args: &mut Query<Buffer, Handle<Device>>) -> Result<()> {
    args.answer(args.handle.device.handle)
}

pub fn delete(args: &mut On<Buffer>) -> Result<()> {
    args.handle.delete();
    Ok(())
}

pub fn is_deleted(args: &mut Query<Buffer, bool>) -> Result<()> {
    args.answer(args.handle.is_deleted())
}

/// Never: NumPy would read the memory in place, and take its margins for elements.
pub fn is_on_cpu(args: &mut Query<Buffer, bool>) -> Result<()> {
    args.answer(false)
}

pub fn address(args: &mut Query<Buffer, u64>) -> Result<()> {
    args.answer(args.handle.contents()?.address(ONLY)?)
}
