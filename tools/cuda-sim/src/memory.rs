//! Device memory and pinned host memory, with a record of which device bytes have been written.
//!
//! A device address is a real address of this process that the host cannot touch, and the bytes lie
//! elsewhere. With host access the bytes lie at the address, and start as a pattern by which the
//! host's own writes are noticed.

use std::collections::VecDeque;
use std::ops::Range;

use crate::error::{Error, Result, Status, bail, ensure};
use crate::ffi::Pages;

/// NaN as an `f64` and as two `f32`s.
const POISON: [u8; 8] = 0x7ff5_dead_7fa5_beef_u64.to_le_bytes();

/// How many freed allocations keep their addresses, so that a late use cannot land in a new one.
const QUARANTINE: usize = 1024;

pub struct Allocation {
    pub base: u64,
    pub len: usize,
    /// `None` for pinned host memory.
    pub device: Option<usize>,
    storage: Pages,
    /// Holds the addresses, where they are not the storage's.
    reservation: Option<Pages>,
    /// A flag for each byte of device memory.
    written: Vec<bool>,
}

impl Allocation {
    pub fn on_device(device: usize, len: usize, host_access: bool) -> Result<Self> {
        let mut storage = Pages::accessible(len.next_multiple_of(POISON.len()))?;
        let reservation = if host_access {
            None
        } else {
            Some(Pages::inaccessible(len)?)
        };
        if host_access {
            storage.bytes_mut().as_chunks_mut().0.fill(POISON);
        }
        let base = reservation.as_ref().unwrap_or(&storage).address();
        Ok(Self {
            base,
            len,
            device: Some(device),
            storage,
            reservation,
            written: vec![false; len],
        })
    }

    pub fn pinned(storage: Pages) -> Self {
        let base = storage.address();
        let len = storage.bytes().len();
        Self {
            base,
            len,
            device: None,
            storage,
            reservation: None,
            written: Vec::new(),
        }
    }

    #[inline]
    pub fn holds(&self, address: u64, len: usize) -> bool {
        (address.wrapping_sub(self.base) as usize).saturating_add(len) <= self.len
    }

    #[inline]
    fn range(&self, address: u64, len: usize) -> Range<usize> {
        let start = (address - self.base) as usize;
        start..start + len
    }

    /// The allocation must hold the bytes, as for `write`.
    #[inline]
    pub fn read(&self, address: u64, len: usize) -> Result<&[u8]> {
        let range = self.range(address, len);
        if self.device.is_some() && !all_set(&self.written[range.clone()]) {
            self.check_host_wrote(range.clone())?;
        }
        Ok(&self.storage.bytes()[range])
    }

    #[cold]
    fn check_host_wrote(&self, mut range: Range<usize>) -> Result {
        let host_wrote = |at: usize| {
            self.reservation.is_none() && self.storage.bytes().as_chunks().0[at / 8] != POISON
        };
        match range.find(|&at| !self.written[at] && !host_wrote(at)) {
            Some(at) => bail!(
                IllegalAddress,
                "byte {at} of a {}-byte allocation is uninitialised",
                self.len
            ),
            None => Ok(()),
        }
    }

    /// The caller must fill all the bytes.
    #[inline]
    pub fn write(&mut self, address: u64, len: usize) -> &mut [u8] {
        let range = self.range(address, len);
        if self.device.is_some() {
            self.written[range.clone()].fill(true);
        }
        &mut self.storage.bytes_mut()[range]
    }
}

/// Has no early exit, so that it compiles to a few wide operations.
#[inline]
pub fn all_set(flags: &[bool]) -> bool {
    flags.iter().fold(true, |all, &flag| all & flag)
}

#[derive(Default)]
pub struct Memory {
    /// In order of address.
    allocations: Vec<Allocation>,
    freed: VecDeque<Pages>,
}

impl Memory {
    pub fn insert(&mut self, allocation: Allocation) -> u64 {
        let base = allocation.base;
        self.allocations.insert(
            self.allocations.partition_point(|other| other.base < base),
            allocation,
        );
        base
    }

    pub fn starting_at(&self, base: u64) -> Option<&Allocation> {
        self.at(base).filter(|allocation| allocation.base == base)
    }

    pub fn remove(&mut self, base: u64) -> Result {
        let Ok(index) = self
            .allocations
            .binary_search_by_key(&base, |allocation| allocation.base)
        else {
            bail!(InvalidValue, "no allocation starts at {base:#x}")
        };
        let allocation = self.allocations.remove(index);
        self.freed
            .extend(allocation.reservation.unwrap_or(allocation.storage).seal());
        if self.freed.len() > QUARANTINE {
            self.freed.pop_front();
        }
        Ok(())
    }

    pub fn on_device(&self, device: usize) -> impl Iterator<Item = &Allocation> {
        self.allocations
            .iter()
            .filter(move |allocation| allocation.device == Some(device))
    }

    #[inline]
    fn index_below(&self, address: u64) -> Option<usize> {
        self.allocations
            .partition_point(|allocation| allocation.base <= address)
            .checked_sub(1)
    }

    pub fn at(&self, address: u64) -> Option<&Allocation> {
        Some(&self.allocations[self.index_below(address)?])
            .filter(|allocation| allocation.holds(address, 1))
    }

    /// The allocation that holds all of some bytes.
    #[inline]
    pub fn find(&mut self, address: u64, len: usize) -> Result<&mut Allocation> {
        match self.index_below(address) {
            Some(index) if self.allocations[index].holds(address, len) => {
                Ok(&mut self.allocations[index])
            }
            _ => Err(self.explain_miss(address, len)),
        }
    }

    #[cold]
    fn explain_miss(&self, address: u64, len: usize) -> Error {
        let offset = |allocation: &Allocation| address.wrapping_sub(allocation.base) as i64;
        let distance = |allocation: &Allocation| {
            offset(allocation).abs_diff(offset(allocation).clamp(0, allocation.len as i64))
        };
        let nearest = self
            .allocations
            .iter()
            .min_by_key(|allocation| distance(allocation));
        let place = match nearest.filter(|allocation| distance(allocation) < 1 << 20) {
            _ if self.freed.iter().any(|pages| pages.contains(address)) => {
                "in freed memory".to_owned()
            }
            Some(near) => format!(
                "at offset {} of a {}-byte allocation",
                offset(near),
                near.len
            ),
            None => "in no allocation".to_owned(),
        };
        Status::IllegalAddress.because(format!(
            "{len} bytes at {address:#x} are out of bounds, {place}"
        ))
    }

    /// Between devices, bytes that are uninitialised stay so. They may not reach the host.
    pub fn copy(&mut self, to: u64, from: u64, len: usize) -> Result {
        ensure!(
            to.abs_diff(from) >= len as u64,
            InvalidValue,
            "the source and the destination overlap"
        );
        let to_device = self.find(to, len)?.device.is_some();
        let source = self.find(from, len)?;
        let (bytes, written) = if to_device && source.device.is_some() {
            let range = source.range(from, len);
            (
                source.storage.bytes()[range.clone()].to_vec(),
                Some(source.written[range].to_vec()),
            )
        } else {
            (source.read(from, len)?.to_vec(), None)
        };
        let target = self.find(to, len)?;
        target.write(to, len).copy_from_slice(&bytes);
        if let Some(written) = written {
            let range = target.range(to, len);
            target.written[range].copy_from_slice(&written);
        }
        Ok(())
    }
}
