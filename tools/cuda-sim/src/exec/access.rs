//! Loads, stores and atomics. Every lane's access is checked: alignment, bounds, initialisation and
//! races.

use std::fmt;

use super::warp::Warp;
use super::{Block, Fault, LaneResult, Mask, Traffic, little_endian};
use crate::alu::Scalar;
use crate::error::{Error, Result, Status, bail, ensure};
use crate::kernel::{Access, Lanes, Layout, Register, WARP};
use crate::memory::{Allocation, all_set};
use crate::ptx::Space;

const SECTOR: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Touch {
    Read,
    Write,
    Atomic,
}

impl fmt::Display for Touch {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(["load", "store", "atomic"][*self as usize])
    }
}

/// The local memory of a warp's threads, one after another.
#[derive(Default)]
pub struct Local {
    bytes: Vec<u8>,
    written: Vec<bool>,
}

impl Local {
    pub fn reset(&mut self, size: usize) {
        self.bytes.resize(size * WARP, 0);
        self.written.clear();
        self.written.resize(size * WARP, false);
    }
}

/// The bytes of each lane's access, which has at most 16.
type Data = [[u8; 16]; WARP];

impl Warp {
    pub(super) fn load(
        &mut self,
        block: &mut Block,
        access: &Access,
        results: &[Register],
        mask: Mask,
    ) -> LaneResult {
        let mut data = [[0; 16]; WARP];
        self.transfer(block, access, Touch::Read, mask, &mut data)?;
        for (index, &result) in results.iter().enumerate() {
            self.registers
                .set(result, &element(&data, access, index), mask);
        }
        Ok(())
    }

    pub(super) fn store(
        &mut self,
        block: &mut Block,
        access: &Access,
        values: &[Register],
        mask: Mask,
    ) -> LaneResult {
        let mut data = [[0; 16]; WARP];
        for (index, &value) in values.iter().enumerate() {
            // What spills past an element is overwritten by the next, or lies past the access.
            let start = index * access.ty.bytes();
            for (bytes, value) in data.iter_mut().zip(self.registers[value]) {
                match bytes.get_mut(start..start + 8) {
                    Some(word) => word.copy_from_slice(&value.to_le_bytes()),
                    None => bytes[12..].copy_from_slice(&(value as u32).to_le_bytes()),
                }
            }
        }
        self.transfer(block, access, Touch::Write, mask, &mut data)
    }

    pub(super) fn atomic(
        &mut self,
        block: &mut Block,
        access: &Access,
        update: &Scalar,
        result: Register,
        [b, c]: [Register; 2],
        mask: Mask,
    ) -> LaneResult {
        let addresses = self.addresses(access);
        for lane in mask.lanes() {
            let (space, address) = resolve(access.space, addresses[lane]);
            let place = match space {
                _ if !address.is_multiple_of(access.size as u64) => {
                    misaligned(address, access.size)
                }
                Space::Shared => block.shared_place(
                    Touch::Atomic,
                    self.index * WARP + lane,
                    address,
                    access.size,
                ),
                Space::Global => block.global_place(address, access.size),
                _ => Err(Status::IllegalAddress.because("this space has no atomics")),
            };
            let place = place.map_err(|error| fault(lane, space, Touch::Atomic, error))?;
            let old = access.ty.extend(little_endian(place));
            let new = update(old, self.registers[b][lane], self.registers[c][lane]);
            place.copy_from_slice(&new.to_le_bytes()[..access.size]);
            self.registers[result][lane] = old;
        }
        let global = lanes_in(Space::Global, access.space, &addresses, mask);
        block.counts.loads.count(&addresses, global, access.size);
        block.counts.stores.count(&addresses, global, access.size);
        Ok(())
    }

    fn addresses(&self, access: &Access) -> Lanes {
        self.registers[access.base].map(|base| base.wrapping_add(access.offset) & access.base_mask)
    }

    fn transfer(
        &mut self,
        block: &mut Block,
        access: &Access,
        touch: Touch,
        mut mask: Mask,
        data: &mut Data,
    ) -> LaneResult {
        let addresses = self.addresses(access);
        // Each round serves the lanes whose addresses, if generic, fall in one space.
        while mask != Mask::NONE {
            let space = resolve(access.space, addresses[mask.first()]).0;
            let lanes = lanes_in(space, access.space, &addresses, mask);
            mask = mask.without(lanes);
            let window = if access.space == Space::Generic {
                space.window()
            } else {
                0
            };
            let request = Request {
                space,
                touch,
                lanes,
                addresses: &addresses.map(|address| address.wrapping_sub(window)),
                access,
            };
            match access.size {
                1 => self.serve::<1>(block, &request, data),
                2 => self.serve::<2>(block, &request, data),
                4 => self.serve::<4>(block, &request, data),
                8 => self.serve::<8>(block, &request, data),
                _ => self.serve::<16>(block, &request, data),
            }?;
        }
        Ok(())
    }

    /// The size is a constant so that copies and checks need no calls.
    fn serve<const SIZE: usize>(
        &mut self,
        block: &mut Block,
        request: &Request,
        data: &mut Data,
    ) -> LaneResult {
        let &Request {
            space,
            touch,
            lanes,
            addresses,
            access,
        } = request;
        request.each(|_, address| {
            if address.is_multiple_of(SIZE as u64) {
                Ok(())
            } else {
                misaligned(address, SIZE)
            }
        })?;
        let mut exchange = |lane: usize, place: &mut [u8]| match touch {
            Touch::Write => place.copy_from_slice(&data[lane][..SIZE]),
            _ => data[lane][..SIZE].copy_from_slice(place),
        };
        let kernel = &*block.launch.kernel;
        match space {
            Space::Shared => request.each(|lane, address| {
                exchange(
                    lane,
                    block.shared_place(touch, self.index * WARP + lane, address, SIZE)?,
                );
                Ok(())
            }),
            Space::Local => request.each(|lane, address| {
                let start =
                    lane * kernel.local.size + offset_in(&kernel.local, address, SIZE, (0, 0))?;
                let written = &mut self.local.written[start..start + SIZE];
                if touch == Touch::Write {
                    written.fill(true);
                }
                ensure!(
                    access.may_be_undefined || all_set(written),
                    IllegalAddress,
                    "the bytes are uninitialised"
                );
                exchange(lane, &mut self.local.bytes[start..start + SIZE]);
                Ok(())
            }),
            Space::Param | Space::Const if touch == Touch::Write => {
                request.each(|_, _| bail!(IllegalAddress, "it is read-only"))
            }
            Space::Param => request.each(|lane, address| {
                let start = offset_in(&kernel.parameters, address, SIZE, (0, 0))?;
                data[lane][..SIZE].copy_from_slice(&block.launch.arguments[start..start + SIZE]);
                Ok(())
            }),
            Space::Const => block.serve_global::<SIZE>(request, data),
            Space::Global | Space::Generic => {
                let traffic = if touch == Touch::Write {
                    &mut block.counts.stores
                } else {
                    &mut block.counts.loads
                };
                traffic.count(addresses, lanes, SIZE);
                block.serve_global::<SIZE>(request, data)
            }
        }
    }
}

/// The part of a load or store that falls in one space.
struct Request<'a> {
    space: Space,
    touch: Touch,
    lanes: Mask,
    addresses: &'a Lanes,
    access: &'a Access,
}

impl Request<'_> {
    #[inline]
    fn each(&self, mut visit: impl FnMut(usize, u64) -> Result) -> LaneResult {
        self.lanes.lanes().try_for_each(|lane| {
            visit(lane, self.addresses[lane])
                .map_err(|error| fault(lane, self.space, self.touch, error))
        })
    }
}

impl Block<'_> {
    fn serve_global<const SIZE: usize>(
        &mut self,
        request: &Request,
        data: &mut Data,
    ) -> LaneResult {
        let &Request {
            space,
            touch,
            mut lanes,
            addresses,
            ..
        } = request;
        // Each round serves the lanes that fall in one allocation.
        while lanes != Mask::NONE {
            let first = lanes.first();
            let allocation = self
                .allocation(addresses[first], SIZE)
                .map_err(|error| fault(first, space, touch, error))?;
            for lane in lanes.lanes() {
                let address = addresses[lane];
                let bytes = &mut data[lane][..SIZE];
                if !allocation.holds(address, SIZE) {
                    continue;
                }
                lanes = lanes.without(Mask(1 << lane));
                match touch {
                    Touch::Write => allocation.write(address, SIZE).copy_from_slice(bytes),
                    _ => bytes.copy_from_slice(
                        allocation
                            .read(address, SIZE)
                            .map_err(|error| fault(lane, space, touch, error))?,
                    ),
                }
            }
        }
        Ok(())
    }

    fn allocation(&mut self, address: u64, size: usize) -> Result<&mut Allocation> {
        let allocation = self.memory.find(address, size)?;
        if let Some(device) = allocation.device {
            ensure!(
                self.reachable >> device & 1 == 1,
                IllegalAddress,
                "the memory is GPU {device}'s, and peer access is off"
            );
        }
        Ok(allocation)
    }

    /// Bytes to read and then write.
    fn global_place(&mut self, address: u64, size: usize) -> Result<&mut [u8]> {
        let allocation = self.allocation(address, size)?;
        allocation.read(address, size)?;
        Ok(allocation.write(address, size))
    }

    #[inline]
    fn shared_place(
        &mut self,
        touch: Touch,
        thread: usize,
        address: u64,
        size: usize,
    ) -> Result<&mut [u8]> {
        let dynamic = (self.shared.dynamic_start, self.launch.dynamic_shared);
        let start = offset_in(&self.launch.kernel.shared, address, size, dynamic)?;
        self.shared.touch(touch, thread, start, size)?;
        Ok(&mut self.shared.bytes[start..start + size])
    }
}

impl Traffic {
    fn count(&mut self, addresses: &Lanes, lanes: Mask, size: usize) {
        let mut sectors = [0; WARP];
        let mut count = 0;
        let mut highest = 0;
        for sector in lanes.lanes().map(|lane| addresses[lane] / SECTOR) {
            // Most warps ask in rising order, which needs no search.
            if sector > highest || (sector < highest && !sectors[..count].contains(&sector)) {
                sectors[count] = sector;
                count += 1;
                highest = highest.max(sector);
            }
        }
        self.bytes += u64::from(lanes.0.count_ones()) * size as u64;
        self.sectors += count as u64;
    }
}

/// The space that an address falls in, and the address there.
#[inline]
fn resolve(named: Space, address: u64) -> (Space, u64) {
    if named != Space::Generic {
        return (named, address);
    }
    let space = Space::containing(address);
    (space, address - space.window())
}

fn lanes_in(space: Space, named: Space, addresses: &Lanes, mask: Mask) -> Mask {
    match named {
        Space::Generic => mask.within(Mask::holding(
            &addresses.map(|address| (Space::containing(address) == space).into()),
        )),
        _ if named == space => mask,
        _ => Mask::NONE,
    }
}

/// Where in a layout's storage an access lies. `dynamic` is the offset and size of a variable
/// declared without a size.
#[inline]
fn offset_in(layout: &Layout, address: u64, size: usize, dynamic: (usize, usize)) -> Result<usize> {
    let Some(slot) = layout.near(address) else {
        bail!(
            IllegalAddress,
            "{address:#x} is out of bounds, in no variable"
        )
    };
    let (start, len) = if slot.size == 0 {
        dynamic
    } else {
        (slot.offset, slot.size)
    };
    let offset = address.wrapping_sub(slot.address) as usize;
    let fits = offset.saturating_add(size) <= len;
    ensure!(
        fits,
        IllegalAddress,
        "offset {} is out of bounds of the {len}-byte `{}`",
        offset as isize,
        slot.name
    );
    Ok(start + offset)
}

/// One element of each lane's vector.
fn element(data: &Data, access: &Access, index: usize) -> Lanes {
    let start = index * access.ty.bytes();
    let word = start / 8 % 2;
    let shift = start % 8 * 8;
    std::array::from_fn(|lane| {
        access
            .ty
            .extend(u64::from_le_bytes(data[lane].as_chunks().0[word]) >> shift)
    })
}

#[cold]
fn misaligned<T>(address: u64, size: usize) -> Result<T> {
    bail!(
        MisalignedAddress,
        "{size} bytes at {address:#x} are misaligned"
    )
}

#[cold]
fn fault(lane: usize, space: Space, touch: Touch, error: Error) -> Fault {
    Fault {
        lane,
        error: error.within(format!("{space:?} {touch}").to_lowercase()),
    }
}
