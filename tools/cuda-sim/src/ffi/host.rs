//! The host's memory: pages that the simulator maps, and buffers that its caller lends.

use std::ffi::c_void;
use std::ptr::null_mut;

use crate::error::{Result, Status, ensure};

/// Follows every mapping, so that running off the end of one allocation does not reach the next.
const GAP: usize = 64 << 10;

/// Bytes that stay valid for as long as this lives.
pub struct Pages {
    start: *mut u8,
    len: usize,
    /// Whether the simulator mapped them, and so must unmap them.
    owned: bool,
    accessible: bool,
}

// SAFETY: the memory belongs to no thread, and the driver's lock orders the simulator's uses of it.
unsafe impl Send for Pages {}

impl Pages {
    /// Zeroed.
    pub fn accessible(len: usize) -> Result<Self> {
        Self::map(len, true)
    }

    /// Addresses whose use by the host is a segmentation fault.
    pub fn inaccessible(len: usize) -> Result<Self> {
        Self::map(len, false)
    }

    fn map(len: usize, accessible: bool) -> Result<Self> {
        let protection = if accessible {
            libc::PROT_READ | libc::PROT_WRITE
        } else {
            libc::PROT_NONE
        };
        // SAFETY: a new anonymous mapping touches no existing memory.
        let start = unsafe {
            libc::mmap(
                null_mut(),
                len.saturating_add(GAP),
                protection,
                ANONYMOUS,
                -1,
                0,
            )
        };
        ensure!(
            start != libc::MAP_FAILED,
            OutOfMemory,
            "the host cannot map {len} bytes"
        );
        Ok(Self {
            start: start.cast(),
            len,
            owned: true,
            accessible,
        })
    }

    /// # Safety
    /// The bytes must stay valid for reading and writing until this is dropped.
    pub(super) unsafe fn borrowed(start: *mut c_void, len: usize) -> Result<Self> {
        ensure!(
            !start.is_null() && len > 0,
            InvalidValue,
            "the range is null or empty"
        );
        Ok(Self {
            start: start.cast(),
            len,
            owned: false,
            accessible: true,
        })
    }

    /// Gives back the memory, but keeps the addresses if they are the simulator's.
    pub fn seal(mut self) -> Option<Self> {
        if self.owned && std::mem::take(&mut self.accessible) {
            // SAFETY: this replaces only the mapping that `self` owns, and no borrow of it is left.
            unsafe {
                libc::mmap(
                    self.start.cast(),
                    self.len + GAP,
                    libc::PROT_NONE,
                    ANONYMOUS | libc::MAP_FIXED,
                    -1,
                    0,
                )
            };
        }
        self.owned.then_some(self)
    }

    pub fn address(&self) -> u64 {
        self.start as u64
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address()) < self.len as u64
    }

    #[inline]
    fn accessible_len(&self) -> usize {
        if self.accessible { self.len } else { 0 }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: that many bytes are valid while `self` lives.
        unsafe { std::slice::from_raw_parts(self.start, self.accessible_len()) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.accessible_len()) }
    }
}

const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

impl Drop for Pages {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: `self` owns the mapping, and no borrow of it is left.
            unsafe { libc::munmap(self.start.cast(), self.len + GAP) };
        }
    }
}

/// The host's side of a copy.
pub struct HostBuffer {
    address: usize,
    len: usize,
}

impl HostBuffer {
    /// # Safety
    /// The bytes must stay valid, and be left alone, until the copy has run.
    pub(super) unsafe fn new(start: *const c_void, len: usize) -> Result<Self> {
        ensure!(
            !start.is_null() || len == 0,
            InvalidValue,
            "the host pointer is null"
        );
        Ok(Self {
            address: start.expose_provenance().max(1),
            len,
        })
    }

    pub fn address(&self) -> u64 {
        self.address as u64
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn to_vec(&self) -> Vec<u8> {
        // SAFETY: the caller of `new` lent these bytes, and the address is not null.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len) }.to_vec()
    }

    pub fn deliver(&self, bytes: &[u8]) {
        // SAFETY: the caller of `new` lent at least this many bytes, which are not the simulator's
        // own.
        unsafe {
            std::ptr::copy_nonoverlapping(
                bytes.as_ptr(),
                self.address as *mut u8,
                bytes.len().min(self.len),
            )
        }
    }
}

/// Copies the bytes at each source into its place in `into`. A source that cannot be read is an
/// error, not a crash, where the kernel lets a process read itself; that catches most lists of
/// arguments that are too short.
///
/// # Safety
/// Elsewhere, the sources must be valid.
pub(super) unsafe fn gather(
    sources: &[(*const c_void, std::ops::Range<usize>)],
    into: &mut [u8],
) -> Result {
    let base = into.as_mut_ptr();
    let (local, remote): (Vec<_>, Vec<_>) = sources
        .iter()
        .map(|(source, place)| {
            let iov_len = into[place.clone()].len();
            let target = base.wrapping_add(place.start).cast();
            [target, source.cast_mut()]
                .map(|iov_base| libc::iovec { iov_base, iov_len })
                .into()
        })
        .unzip();
    let pid = std::process::id() as libc::pid_t;
    let count = sources.len() as libc::c_ulong;
    // SAFETY: the local vectors lie in `into`, and the kernel checks the remote ones.
    let read =
        unsafe { libc::process_vm_readv(pid, local.as_ptr(), count, remote.as_ptr(), count, 0) };
    if read < 0 && std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT) {
        for (to, from) in local.iter().zip(&remote) {
            // SAFETY: the caller vouches for the source, and the target lies in `into`.
            unsafe {
                std::ptr::copy_nonoverlapping(
                    from.iov_base.cast::<u8>(),
                    to.iov_base.cast(),
                    to.iov_len,
                )
            };
        }
    } else if read as usize != local.iter().map(|vector| vector.iov_len).sum() {
        return Err(Status::InvalidValue.because("parameter mismatch: an argument is missing"));
    }
    Ok(())
}
