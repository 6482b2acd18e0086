//! The stand-in cuFFT: transforms of packed lines, in stream order and on checked memory.
//!
//! What the real one may spoil, this one does spoil: the work area, and the input of a transform
//! to real values.

use std::f64::consts::TAU;

use super::work::Work;
use super::{Driver, Handle, StreamHandle};
use crate::error::{Result, bail, ensure};
use crate::exec::little_endian;
use crate::memory::Memory;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FftSides {
    Complex,
    FromReal,
    ToReal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FftType {
    pub sides: FftSides,
    /// The bytes of a real part: 4 or 8.
    pub element: usize,
}

#[derive(Clone, Copy)]
pub struct Lines {
    pub ty: FftType,
    pub length: usize,
    pub count: usize,
}

impl Lines {
    /// The elements of a line before and after.
    pub fn extents(self) -> [usize; 2] {
        let half = self.length / 2 + 1;
        match self.ty.sides {
            FftSides::Complex => [self.length; 2],
            FftSides::FromReal => [self.length, half],
            FftSides::ToReal => [half, self.length],
        }
    }

    /// The floats of an element before and after.
    fn parts(self) -> [usize; 2] {
        match self.ty.sides {
            FftSides::Complex => [2, 2],
            FftSides::FromReal => [1, 2],
            FftSides::ToReal => [2, 1],
        }
    }

    fn bytes(self) -> [usize; 2] {
        [0, 1].map(|side| self.count * self.extents()[side] * self.parts()[side] * self.ty.element)
    }

    /// As with the real library, the simplest lengths need no work area.
    fn work_bytes(self) -> usize {
        match self.length.is_power_of_two() {
            true => 0,
            false => 2 * self.count * self.length * self.ty.element,
        }
    }
}

pub(super) struct FftPlan {
    device: usize,
    stream: StreamHandle,
    allocates: bool,
    lines: Option<Lines>,
    work_area: u64,
}

/// One run of a plan.
pub struct Fft {
    plan: Handle,
    lines: Lines,
    from: u64,
    to: u64,
    /// An address and a size, unless the plan has its own.
    work_area: (u64, usize),
    is_inverse: bool,
}

impl Driver {
    pub fn create_fft(&mut self) -> Result<Handle> {
        self.forbid_in_capture()?;
        let plan = FftPlan {
            device: self.current_device()?,
            stream: StreamHandle(0),
            allocates: true,
            lines: None,
            work_area: 0,
        };
        let handle = self.new_handle();
        self.fft_plans.0.insert(handle, plan);
        Ok(handle)
    }

    pub fn destroy_fft(&mut self, plan: Handle) -> Result {
        self.fft_plans.remove(plan)
    }

    pub fn set_fft_allocation(&mut self, plan: Handle, allocates: bool) -> Result {
        self.unmade(plan)?.allocates = allocates;
        Ok(())
    }

    /// Gives the size of the work area.
    pub fn plan_fft(&mut self, plan: Handle, lines: Lines) -> Result<usize> {
        self.forbid_in_capture()?;
        self.unmade(plan)?.lines = Some(lines);
        Ok(lines.work_bytes())
    }

    fn unmade(&mut self, plan: Handle) -> Result<&mut FftPlan> {
        let plan = self.fft_plans.get(plan)?;
        ensure!(
            plan.lines.is_none(),
            InvalidHandle,
            "the plan has been made"
        );
        Ok(plan)
    }

    pub fn set_fft_stream(&mut self, plan: Handle, stream: StreamHandle) -> Result {
        self.fft_plans.get(plan)?.stream = stream;
        Ok(())
    }

    pub fn set_fft_work_area(&mut self, plan: Handle, address: u64) -> Result {
        self.fft_plans.get(plan)?.work_area = address;
        Ok(())
    }

    pub fn fft(&mut self, handle: Handle, ty: FftType, ends: [u64; 2], is_inverse: bool) -> Result {
        let plan = self.fft_plans.get(handle)?;
        let Some(lines) = plan.lines.filter(|lines| lines.ty == ty) else {
            bail!(InvalidHandle, "the plan was not made for {ty:?}")
        };
        let work_bytes = if plan.allocates {
            0
        } else {
            lines.work_bytes()
        };
        let FftPlan {
            device,
            stream,
            work_area,
            ..
        } = *plan;
        ensure!(
            self.own_stream(stream)? == device,
            InvalidValue,
            "the plan is GPU {device}'s, which is not current"
        );
        let [from, to] = ends;
        let regions = [
            ("the input", from, lines.bytes()[0]),
            ("the output", to, lines.bytes()[1]),
            ("the work area", work_area, work_bytes),
        ];
        for (position, &(name, address, len)) in regions.iter().enumerate() {
            self.check_local(address, len, 2 * ty.element, device)
                .map_err(|error| error.within(name))?;
            let is_in_place = position == 1 && from == to && ty.sides == FftSides::Complex;
            for &(other, start, size) in &regions[..position] {
                let is_apart = address + len as u64 <= start || start + size as u64 <= address;
                let is_sound = is_apart || len == 0 || is_in_place;
                ensure!(is_sound, InvalidValue, "{name} overlaps {other}");
            }
        }
        let fft = Fft {
            plan: handle,
            lines,
            from,
            to,
            work_area: (work_area, work_bytes),
            is_inverse,
        };
        self.submit(stream, Work::Fft(fft))
    }

    pub(super) fn execute_fft(&mut self, fft: &Fft, device: usize, from_graph: bool) -> Result {
        let is_alive = self.fft_plans.get(fft.plan).is_ok();
        ensure!(
            is_alive,
            LaunchFailed,
            "an FFT's plan was destroyed before it ran"
        );
        fft.run(&mut self.memory)
            .map_err(|error| error.within("FFT"))?;
        let Lines { ty, length, count } = fft.lines;
        let bits = ty.element * 8;
        let fields = format_args!(r#""dtype":"f{bits}","length":{length},"batches":{count}"#);
        self.report.write("fft", device, from_graph, fields)
    }
}

impl Fft {
    /// Sums in `f64` for either type.
    fn run(&self, memory: &mut Memory) -> Result {
        let Lines { ty, length, count } = self.lines;
        let [read, written] = self.lines.bytes();
        let float = |bytes: &[u8]| match ty.element {
            4 => f32::from_bits(little_endian(bytes) as u32).into(),
            _ => f64::from_bits(little_endian(bytes)),
        };
        let input = memory.find(self.from, read)?.read(self.from, read)?;
        let input: Vec<f64> = input.chunks(ty.element).map(float).collect();
        let turn = if self.is_inverse { TAU } else { -TAU };
        // Angles nearer to zero are rounded less.
        let fraction = |k: usize| (k as f64 - (2 * k / length * length) as f64) / length as f64;
        let roots: Vec<_> = (0..length)
            .map(|k| (turn * fraction(k)).sin_cos())
            .collect();

        let mut output = Vec::with_capacity(written);
        for line in input.chunks(input.len() / count) {
            let line = self.whole_line(line)?;
            for k in 0..self.lines.extents()[1] {
                let mut sum = [0.0; 2];
                for (j, [re, im]) in line.iter().enumerate() {
                    let (sin, cos) = roots[j * k % length];
                    sum[0] += re * cos - im * sin;
                    sum[1] += re * sin + im * cos;
                }
                for &part in &sum[..self.lines.parts()[1]] {
                    match ty.element {
                        4 => output.extend((part as f32).to_le_bytes()),
                        _ => output.extend(part.to_le_bytes()),
                    }
                }
            }
        }
        let spoilt = (ty.sides == FftSides::ToReal).then_some((self.from, read));
        for (address, len) in spoilt.into_iter().chain([self.work_area]) {
            if len > 0 {
                memory.find(address, len)?.write(address, len).fill(0xff);
            }
        }
        let target = memory.find(self.to, written)?;
        target.write(self.to, written).copy_from_slice(&output);
        Ok(())
    }

    /// All `length` complex elements that the floats of a line stand for.
    fn whole_line(&self, floats: &[f64]) -> Result<Vec<[f64; 2]>> {
        let length = self.lines.length;
        let pair = |k: usize| [floats[2 * k], floats[2 * k + 1]];
        let element = |k: usize| match self.lines.ty.sides {
            FftSides::FromReal => Ok([floats[k], 0.0]),
            FftSides::ToReal if 2 * k > length => Ok([pair(length - k)[0], -pair(length - k)[1]]),
            FftSides::ToReal if (2 * k).is_multiple_of(length) && pair(k)[1] != 0.0 => {
                bail!(LaunchFailed, "the input is not Hermitian at frequency {k}")
            }
            FftSides::ToReal | FftSides::Complex => Ok(pair(k)),
        };
        (0..length).map(element).collect()
    }
}
