//! The calls that make up a launch on each device: their boxes, and where their operands lie in the
//! buffers.

use std::sync::Arc;

use irc_ir::schedule::{
    Access, ArrayId, Buffering, Exchange, Kernel, KernelId, Launch, OperandId, PerOperand,
    Placement, Transfer, Walk,
};
use irc_ir::{IndexBox, Interval, Result, Shape, ensure};
use itertools::{Itertools, izip};
use smallvec::SmallVec;

use super::plan::Planner;
use super::slots::Slots;
use super::{Loaded, product};
use crate::backend::{Backend, Dispatch, Frame};
use crate::runtime::Member;

pub(super) struct LaunchPlan {
    kernel: KernelId,
    operands: Vec<ArrayId>,
    /// For each number of steps still to come in the loop's round; just one list if that makes no
    /// difference.
    parts: Vec<Vec<Part>>,
    /// A box that can be computed while the exchange just before is still going on.
    interior: Option<IndexBox>,
}

/// One call. A device has several where its ghost cells cross a periodic seam.
struct Part {
    member: Member,
    region: IndexBox,
    is_image: bool,
    /// The last of the kernel's words.
    bounds: Vec<i64>,
    frames: Arc<PerOperand<Frame>>,
}

/// Where a loop has got to.
#[derive(Clone, Copy, Default)]
pub(super) struct Time {
    pub step: i64,
    /// The steps that follow before the next exchange.
    pub remaining: usize,
}

/// Which points of a launch to compute.
#[derive(Clone, Copy)]
pub(super) enum Share {
    All,
    Interior,
    Boundary,
}

impl LaunchPlan {
    /// `hidden` is an exchange that the launch may overlap.
    pub fn new(
        planner: &Planner,
        launch: &Launch,
        depth: i64,
        hidden: Option<&Exchange>,
    ) -> Result<Self> {
        let site = |member| Site {
            planner,
            launch,
            kernel: planner.schedule.kernel(launch.kernel),
            member,
        };
        let sites = planner.runtime.members().map(site).collect_vec();
        let grows = launch
            .overlap
            .as_ref()
            .is_some_and(|overlap| !overlap.growth.is_none());
        let parts = |remaining| {
            sites
                .iter()
                .flat_map(|site| site.parts(remaining))
                .try_collect()
        };
        Ok(Self {
            kernel: launch.kernel,
            operands: launch.operands().collect(),
            parts: (0..if grows { depth } else { 1 })
                .map(parts)
                .try_collect()?,
            interior: hidden.and_then(|exchange| sites[0].interior(exchange)),
        })
    }

    pub fn has_interior(&self) -> bool {
        self.interior.is_some()
    }

    pub fn run(
        &self,
        program: &Loaded,
        backend: &mut dyn Backend,
        slots: &Slots,
        time: Time,
        share: Share,
    ) -> Result<()> {
        let kernel = program.schedule().kernel(self.kernel);
        for part in self.parts_at(time) {
            let mut call = |region: &IndexBox| {
                let mut words = SmallVec::<[i64; 32]>::new();
                region
                    .iter()
                    .for_each(|range| words.extend_from_slice(&[range.lo, range.hi]));
                words.push(time.step);
                let address = |(&array, frame): (&ArrayId, &Frame)| {
                    slots[array][part.member.shard]
                        .address()
                        .offset(frame.offset)
                        .0 as i64
                };
                words.extend(izip!(&self.operands, part.frames.iter()).map(address));
                words.extend_from_slice(&part.bounds);
                if kernel.product.is_some()
                    && product::multiply(backend, part.member.device, kernel, region, &words)?
                {
                    return Ok(());
                }
                backend.launch(
                    part.member.device,
                    &program.kernels,
                    Dispatch {
                        kernel: self.kernel,
                        words: &words,
                        frames: &part.frames,
                    },
                )
            };
            match (share, self.interior.as_ref().filter(|_| !part.is_image)) {
                (Share::All, _) | (Share::Boundary, None) => call(&part.region)?,
                (Share::Boundary, Some(interior)) => {
                    part.region.subtract(interior).iter().try_for_each(call)?
                }
                (Share::Interior, Some(interior)) => call(interior)?,
                (Share::Interior, None) => {}
            }
        }
        Ok(())
    }

    /// The bytes that it reads and writes, each once.
    pub fn bytes(&self, kernel: &Kernel, time: Time) -> u64 {
        let touched = |(part, operand): (&Part, OperandId)| {
            let accesses = kernel.accesses().filter(|access| access.operand == operand);
            let hull = accesses
                .filter_map(|access| image(access, &part.region))
                .reduce(|a, b| a.hull(&b));
            let layout = &kernel.operands[operand];
            hull.map_or(0, |hull| {
                hull.volume().min(layout.len) as u64 * layout.dtype.size() as u64
            })
        };
        self.parts_at(time)
            .iter()
            .cartesian_product(kernel.operands.ids())
            .map(touched)
            .sum()
    }

    fn parts_at(&self, time: Time) -> &[Part] {
        &self.parts[time.remaining.min(self.parts.len() - 1)]
    }
}

/// What an access touches for `region`, before any shift or wrapping.
fn image(access: &Access, region: &IndexBox) -> Option<IndexBox> {
    let active = region.intersect(&access.guard);
    (!active.is_empty()).then(|| access.map.image(&active))
}

/// A launch on one device.
struct Site<'a> {
    planner: &'a Planner<'a>,
    launch: &'a Launch,
    kernel: &'a Kernel,
    member: Member,
}

impl Site<'_> {
    fn owned(&self) -> IndexBox {
        self.launch
            .domain
            .owned(self.planner.runtime.mesh(), self.member.rank)
    }

    fn held(&self, operand: OperandId) -> IndexBox {
        self.planner
            .schedule
            .array(self.launch.operand(operand))
            .placement
            .held(self.planner.runtime.mesh(), self.member.rank)
    }

    fn parts(&self, remaining: i64) -> Vec<Result<Part>> {
        let owned = self.owned();
        let Some(overlap) = &self.launch.overlap else {
            let region = owned.intersect(&self.launch.region);
            let is_reduced =
                |dim| matches!(&self.kernel.walk, Walk::Reduce { dims, .. } if dims.contains(&dim));
            let is_idle = (0..region.len()).any(|dim| region[dim].is_empty() && !is_reduced(dim));
            return if is_idle {
                Vec::new()
            } else {
                vec![self.part(region, &vec![0; owned.len()])]
            };
        };
        let wide = overlap
            .margins
            .plus(remaining, &overlap.growth)
            .around(&owned);
        let images = izip!(
            wide.iter(),
            &overlap.periodic,
            self.launch.region.iter(),
            &self.kernel.shape
        )
        .map(|(&range, &wraps, &region, &extent)| {
            let images = if wraps && extent > 0 {
                range.unwrap(extent).collect()
            } else {
                vec![(range, 0)]
            };
            images
                .into_iter()
                .map(|(range, wrap)| (range.intersect(region), wrap))
                .filter(|(range, _)| !range.is_empty())
                .collect_vec()
        });
        let part = |images: Vec<(Interval, i64)>| {
            let (region, wrap): (Vec<_>, Vec<_>) = images.into_iter().unzip();
            self.part(region.into_iter().collect(), &wrap)
        };
        images.multi_cartesian_product().map(part).collect()
    }

    /// The call for `region`, which stands for the cells `wrap` away.
    fn part(&self, region: IndexBox, wrap: &[i64]) -> Result<Part> {
        let frames = self
            .kernel
            .operands
            .map(|operand, _| self.frame(operand, wrap));
        self.kernel
            .accesses()
            .try_for_each(|access| self.check(access, &region, &frames[access.operand]))?;
        let bounds = self
            .kernel
            .bounded()
            .into_iter()
            .map(|(operand, dim)| self.held(operand)[dim]);
        let bounds = bounds.flat_map(|range| [range.lo, range.hi]).collect();
        Ok(Part {
            member: self.member,
            region,
            is_image: wrap.iter().any(|&by| by != 0),
            bounds,
            frames: Arc::new(frames),
        })
    }

    fn frame(&self, operand: OperandId, domain_wrap: &[i64]) -> Frame {
        let array = self.launch.operand(operand);
        let held = self.held(operand);
        let decl = self.planner.schedule.array(array);
        let mut wrap = Shape::from_elem(0, held.len());
        if let Placement::Owned(partition) = &decl.placement {
            for (cut, wrap) in izip!(&partition.0, &mut wrap).filter(|(cut, _)| cut.is_split()) {
                *wrap = self
                    .launch
                    .domain
                    .0
                    .iter()
                    .position(|along| along == cut)
                    .map_or(0, |dim| domain_wrap[dim]);
            }
        }
        if self
            .launch
            .outputs
            .iter()
            .any(|output| output.array == array && output.buffer == Buffering::Partial)
        {
            wrap[0] = held[0].lo;
        }
        Frame {
            class: self.planner.classes[array.index()],
            offset: decl.layout.origin(&held) + decl.layout.offset(&wrap),
            wrap,
        }
    }

    /// Kernels check no addresses but those that they shift, so this is what keeps them within
    /// their buffers.
    fn check(&self, access: &Access, region: &IndexBox, frame: &Frame) -> Result<()> {
        let Some(touched) = image(access, region) else {
            return Ok(());
        };
        let room = self.kernel.operands[access.operand]
            .margins
            .around(&self.held(access.operand));
        let is_shifted = |dim| access.shifts.iter().any(|&(shifted, _)| shifted == dim);
        for dim in (0..room.len()).filter(|&dim| !is_shifted(dim)) {
            let touched = access.map[dim]
                .period
                .map_or(touched[dim], |period| Interval::new(0, period))
                .shift(frame.wrap[dim]);
            ensure!(
                room[dim].covers(touched),
                "rank {} holds {room} of {}, but {} reaches {touched}",
                self.member.rank.0,
                self.launch.operand(access.operand),
                access.map
            );
        }
        Ok(())
    }

    /// The points that need nothing from `exchange`, if they are at least half of the launch.
    fn interior(&self, exchange: &Exchange) -> Option<IndexBox> {
        // An update may begin with a copy, which would miss the ghost cells.
        let updates = self
            .launch
            .outputs
            .iter()
            .any(|output| matches!(output.buffer, Buffering::Update(_)));
        if self.kernel.walk != Walk::Parallel || updates {
            return None;
        }
        let whole = self.owned().intersect(&self.launch.region);
        let mut interior = whole.clone();
        for access in self.kernel.loads() {
            match exchange
                .transfers
                .iter()
                .find(|transfer| transfer.ends().1 == self.launch.operand(access.operand))
            {
                None => {}
                Some(Transfer::Copy { .. }) => return None,
                Some(Transfer::Halo { halo, .. }) => {
                    let held = self.held(access.operand);
                    for dim in halo.widths.0.iter().positions(|&widths| widths != (0, 0)) {
                        let index = access.map[dim];
                        let held = held[dim];
                        match index.dim {
                            Some(along) => {
                                interior[along] = interior[along].intersect(index.preimage(held))
                            }
                            None if held.contains(index.offset)
                                || access.guard.intersect(&whole).is_empty() => {}
                            None => return None,
                        }
                    }
                }
            }
        }
        (!interior.is_empty() && 2 * interior.volume() >= whole.volume()).then_some(interior)
    }
}
