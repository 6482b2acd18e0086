//! The layouts of PJRT's C structs, after XLA's `pjrt_c_api.h`.
//!
//! A struct only ever grows at its end, so each is declared up to the last field that irc uses.
//! Most have one of a few forms, which are generic here. Handles are opaque to jaxlib, so they are
//! references to irc's own types; jaxlib keeps each alive for the call that it is passed to.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use irc_ir::{DType, Error, Result};

use super::status::{Event, Status};
use crate::buffer::Buffer;
use crate::client::{Client, Device};

/// The version of the header that these declarations follow.
pub const MINOR_VERSION: c_int = 104;

/// That version has 135 functions. A newer jaxlib may call a later one without asking, and then
/// finds one that fails.
pub const SLOTS: usize = 256;

pub type Slot = unsafe extern "C" fn(args: *mut c_void) -> Option<Box<Status>>;

#[repr(C)]
pub struct Api {
    pub struct_size: usize,
    pub extensions: &'static ShardingsExtension,
    pub version: Version,
    pub slots: [Slot; SLOTS],
}

#[repr(C)]
pub struct Version {
    pub header: Header,
    pub major: c_int,
    pub minor: c_int,
}

#[repr(C)]
pub struct ShardingsExtension {
    pub struct_size: usize,
    pub kind: c_int,
    pub next: Handle<c_void>,
    pub params: Slot,
    pub results: Slot,
}

impl ShardingsExtension {
    pub const KIND: c_int = 19;
}

/// What every struct opens with.
#[repr(C)]
pub struct Header {
    struct_size: usize,
    extensions: Handle<c_void>,
}

impl Header {
    pub const fn of<T>() -> Self {
        Self {
            struct_size: size_of::<T>(),
            extensions: Handle(ptr::null()),
        }
    }
}

/// A pointer that is only ever handed to jaxlib.
#[repr(transparent)]
pub struct Handle<T>(*const T);

impl<T> Handle<T> {
    pub const fn new(pointer: *const T) -> Self {
        Self(pointer)
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

// SAFETY: it is never dereferenced.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: likewise.
unsafe impl<T> Sync for Handle<T> {}

/// A field for the plug-in to fill.
pub type Out<T> = MaybeUninit<T>;

/// A pointer and then a length, from jaxlib. They hold for the call.
#[repr(C)]
pub struct Given<T> {
    start: *const T,
    len: usize,
}

impl<T> Given<T> {
    pub fn get(&self) -> &[T] {
        // SAFETY: only jaxlib makes one, of `len` elements that outlive the call's arguments.
        unsafe { elements(self.start, self.len) }
    }
}

/// As [`slice::from_raw_parts`], but that an empty array's pointer may be null.
///
/// # Safety
/// Unless `len` is 0, as for that function.
pub unsafe fn elements<'a, T>(start: *const T, len: usize) -> &'a [T] {
    match len {
        0 => &[],
        // SAFETY: the caller vouches for it.
        _ => unsafe { slice::from_raw_parts(start, len) },
    }
}

/// A pointer and then a length, for jaxlib. The elements must live as long as their handle.
#[repr(C)]
pub struct Lent<T> {
    start: Handle<T>,
    len: usize,
}

impl<T> Lent<T> {
    pub const fn new(elements: &[T]) -> Self {
        Self {
            start: Handle(elements.as_ptr()),
            len: elements.len(),
        }
    }
}

/// The arguments of a function that needs only its handle.
#[repr(C)]
pub struct On<'a, H> {
    header: Header,
    pub handle: &'a H,
}

/// Those of one that gives a `T` for a handle.
#[repr(C)]
pub struct Query<'a, H, T> {
    header: Header,
    pub handle: &'a H,
    answer: Out<T>,
}

impl<H, T> Query<'_, H, T> {
    pub fn answer(&mut self, value: T) -> Result<()> {
        self.answer.write(value);
        Ok(())
    }
}

/// Those of one that takes a `K` too.
#[repr(C)]
pub struct Lookup<'a, H, K, T> {
    header: Header,
    pub handle: &'a H,
    pub key: K,
    pub answer: Out<T>,
}

#[repr(C)]
pub struct Destroy<H> {
    header: Header,
    handle: Option<Box<H>>,
}

pub fn destroy<H>(args: &mut Destroy<H>) -> Result<()> {
    args.handle = None;
    Ok(())
}

pub fn ignore(_: &mut Header) -> Result<()> {
    Ok(())
}

/// An array that jaxlib gives back through a deleter. irc's belong to their handles, so that does
/// nothing.
#[repr(C)]
pub struct Leased<T> {
    elements: Lent<T>,
    owner: Handle<c_void>,
    deleter: extern "C" fn(Handle<c_void>),
}

impl<T> Leased<T> {
    pub fn new(elements: &[T]) -> Self {
        extern "C" fn keep(_: Handle<c_void>) {}
        Self {
            elements: Lent::new(elements),
            owner: Handle(elements.as_ptr().cast()),
            deleter: keep,
        }
    }
}

/// A pair that some structs have the other way round.
#[repr(C)]
pub struct CountFirst<T> {
    pub len: usize,
    pub start: Handle<T>,
}

#[repr(C)]
pub struct NamedValue<Name> {
    pub header: Header,
    pub name: Name,
    pub kind: c_int,
    /// An integer, or the address of a list.
    pub value: i64,
    pub len: usize,
}

pub const INTEGER: c_int = 1;
pub const INTEGER_LIST: c_int = 2;

pub type Attribute = NamedValue<Lent<u8>>;

#[repr(C)]
pub struct PluginAttributes {
    header: Header,
    pub attributes: Out<Lent<Attribute>>,
}

#[repr(C)]
pub struct OnReady<'a> {
    header: Header,
    pub event: &'a Event,
    pub callback: unsafe extern "C" fn(Option<Box<Status>>, *mut c_void),
    pub context: *mut c_void,
}

#[repr(C)]
pub struct CreateClient {
    header: Header,
    pub options: Given<NamedValue<Given<u8>>>,
    /// Two callbacks into `jax.distributed`, each with its context.
    key_value_store: [*mut c_void; 4],
    pub client: Out<Box<Client>>,
}

#[repr(C)]
pub struct DefaultAssignment<'a> {
    header: Header,
    pub client: &'a Client,
    pub replicas: c_int,
    pub partitions: c_int,
    pub capacity: usize,
    pub devices: *mut c_int,
}

#[repr(C)]
pub struct Code {
    header: Header,
    pub bytes: Given<u8>,
    pub format: Given<u8>,
}

#[repr(C)]
pub struct Compile<'a, Program> {
    header: Header,
    pub client: &'a Client,
    pub code: &'a Code,
    pub options: Given<u8>,
    pub program: Out<Box<Program>>,
}

#[repr(C)]
pub struct LogicalId {
    pub replica: c_int,
    pub partition: c_int,
}

/// Encoded `OpSharding`s.
#[repr(C)]
pub struct Shardings {
    pub count: usize,
    pub starts: Handle<Handle<u8>>,
    pub lengths: Handle<usize>,
}

#[repr(C)]
pub struct ExecuteOptions {
    header: Header,
    /// The callbacks of `send` and `recv`, and their numbers.
    host_transfers: [usize; 4],
    launch_id: c_int,
    pub not_donated: Given<i64>,
}

#[repr(C)]
pub struct Execute<'a, Program> {
    header: Header,
    pub program: &'a Program,
    pub options: &'a ExecuteOptions,
    /// For each device, its `arguments` buffers.
    pub argument_lists: Given<*const &'a Buffer>,
    pub arguments: usize,
    /// For each device, room for a buffer of each result.
    pub result_lists: *const *mut Box<Buffer>,
    /// Room for an event for each device, or null.
    pub events: *mut Box<Event>,
}

#[repr(C)]
pub struct FromHost<'a> {
    header: Header,
    client: &'a Client,
    pub data: *const u8,
    pub element_type: c_int,
    pub shape: Given<i64>,
    /// In bytes. There are none if the array is dense and row-major.
    pub strides: Given<i64>,
    semantics: c_int,
    pub device: Option<&'a Device>,
    pub memory: Option<&'a Device>,
    device_layout: *const c_void,
    pub done_with_data: Out<Box<Event>>,
    pub buffer: Out<Box<Buffer>>,
}

/// The *tiled* form of a memory layout, which is the one that jaxlib sends.
#[repr(C)]
pub struct HostLayout {
    header: Header,
    tiled_header: Header,
    pub minor_to_major: Given<i64>,
}

#[repr(C)]
pub struct ToHost<'a> {
    header: Header,
    pub buffer: &'a Buffer,
    pub layout: Option<&'a HostLayout>,
    /// If null, only the size is wanted.
    pub destination: *mut u8,
    pub size: usize,
    pub event: Out<Option<Box<Event>>>,
}

/// `PJRT_Buffer_Type`, from 1.
const ELEMENT_TYPES: [DType; 15] = {
    use DType::*;
    [
        Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64, BF16, C64, C128,
    ]
};

pub fn dtype(element_type: c_int) -> Result<DType> {
    let position = usize::try_from(element_type - 1).ok();
    let known = position.and_then(|position| ELEMENT_TYPES.get(position));
    let refusal = "floats of under 16 bits and integers of under 8 are not supported";
    known.copied().ok_or_else(|| Error::unsupported(refusal))
}

pub fn element_type(dtype: DType) -> c_int {
    let position = ELEMENT_TYPES.iter().position(|&known| known == dtype);
    position.expect("every dtype has one") as c_int + 1
}
