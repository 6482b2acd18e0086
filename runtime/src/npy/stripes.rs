//! Cuts an `.npy` file at multiples of a size that any page's divides.

use std::ops::Range;

use irc_ir::{ArrayType, IndexBox};

use super::encode_header;

const STRIPE_BYTES: usize = 4 << 20;

pub(super) struct Stripes {
    ty: ArrayType,
    /// A multiple of any element's size, so that no stripe cuts one.
    header_bytes: usize,
}

impl Stripes {
    pub fn new(ty: &ArrayType) -> Self {
        Self {
            ty: ty.clone(),
            header_bytes: encode_header(ty).len(),
        }
    }

    pub fn count(&self) -> usize {
        (self.header_bytes + self.ty.bytes() as usize).div_ceil(STRIPE_BYTES)
    }

    /// A stripe's bytes, counted from the first element. Those after the last stripe have none.
    pub fn data(&self, stripe: usize) -> Range<usize> {
        let start = |stripe: usize| {
            let offset = (stripe * STRIPE_BYTES).saturating_sub(self.header_bytes);
            offset.min(self.ty.bytes() as usize)
        };
        start(stripe)..start(stripe + 1)
    }

    /// Where a stripe's first element is.
    pub fn file_offset(&self, stripe: usize) -> u64 {
        (self.header_bytes + self.data(stripe).start) as u64
    }

    /// A stripe's elements, as a few boxes that follow one another.
    pub fn boxes(&self, stripe: usize) -> Vec<IndexBox> {
        let data = self.data(stripe);
        let [mut next, end] = [data.start, data.end].map(|at| (at / self.ty.dtype.size()) as i64);
        let mut boxes = Vec::new();
        while next < end {
            let found = longest_box(&self.ty.shape, next, end - next);
            next += found.volume();
            boxes.push(found);
        }
        boxes
    }
}

/// The largest box of at most `room` consecutive elements, from the row-major position `first` on.
fn longest_box(shape: &[i64], first: i64, room: i64) -> IndexBox {
    let mut corner = vec![0; shape.len()];
    let mut extents = vec![1; shape.len()];
    let mut stride = 1;
    let mut has_whole_rows = true;
    for (dim, &extent) in shape.iter().enumerate().rev() {
        corner[dim] = first / stride % extent;
        if has_whole_rows {
            extents[dim] = (extent - corner[dim]).min(room / stride);
        }
        has_whole_rows &= extents[dim] == extent;
        stride *= extent;
    }
    IndexBox::at(&corner, &extents)
}

#[cfg(test)]
mod tests {
    use irc_ir::DType;

    use super::*;
    use crate::regions::runs;

    #[test]
    fn stripes_start_at_pages_and_their_boxes_tile_the_array() {
        for shape in [
            &[][..],
            &[0, 3],
            &[5, 1, 7],
            &[3, 701, 999],
            &[2, 1_200_001],
            &[1_200_001, 1],
        ] {
            let ty = ArrayType::new(DType::F64, shape);
            let stripes = Stripes::new(&ty);
            let mut end = 0;
            for stripe in 0..stripes.count() {
                assert!(stripe == 0 || stripes.file_offset(stripe).is_multiple_of(64 << 10));
                for run in stripes
                    .boxes(stripe)
                    .iter()
                    .flat_map(|it| runs(&ty.bounds(), it, ty.dtype))
                {
                    assert_eq!(run.start, end);
                    end = run.end;
                }
                assert_eq!(end, stripes.data(stripe).end);
            }
            assert_eq!(end, ty.bytes() as usize);
            assert!(stripes.boxes(stripes.count()).is_empty());
        }
    }
}
