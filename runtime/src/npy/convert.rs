//! Turns a file's elements into an array's: byte order, dimension order and dtype.

use irc_ir::schedule::Layout;
use irc_ir::{DType, IndexBox, Scalar};
use itertools::Itertools;

/// Whether every value of `from` is a value of `to`.
pub(super) fn is_exact(from: DType, to: DType) -> bool {
    if from.is_complex() && !to.is_complex() {
        return false;
    }
    let [from, to] = [from, to].map(DType::real);
    let significant_bits = |dtype| match dtype {
        DType::BF16 => 8,
        DType::F16 => 11,
        DType::F32 => 24,
        _ => 53,
    };
    match (from.is_float(), to.is_float()) {
        (true, true) => from == to || from.size() < to.size(),
        (true, false) => false,
        (false, true) => from.integer_range().1 < 1 << significant_bits(to),
        (false, false) => {
            let from = from.integer_range();
            let to = to.integer_range();
            to.0 <= from.0 && from.1 <= to.1
        }
    }
}

pub(super) fn swap_byte_order(bytes: &mut [u8], dtype: DType) {
    bytes
        .chunks_exact_mut(dtype.real().size())
        .for_each(<[u8]>::reverse);
}

/// The row-major form of a box of this shape whose bytes are column-major.
pub(super) fn to_row_major(bytes: &[u8], shape: &[i64], dtype: DType) -> Vec<u8> {
    let Some((&row, outer)) = shape.split_last() else {
        return bytes.to_vec();
    };
    let mut layout = Layout::dense(dtype, &shape.iter().rev().copied().collect_vec());
    layout.strides.reverse();
    let size = dtype.size();
    let mut result = Vec::with_capacity(bytes.len());
    for index in IndexBox::of_shape(outer).points() {
        let column = bytes[layout.offset(&index) as usize..].chunks(bytes.len() / row as usize);
        column.for_each(|element| result.extend_from_slice(&element[..size]));
    }
    result
}

/// Converts as the `cast` op does. Any byte but 0 is a true `bool`, as in NumPy.
pub(super) fn cast(bytes: &[u8], from: DType, to: DType) -> Vec<u8> {
    let mut result = Vec::with_capacity(bytes.len() / from.size() * to.size());
    for element in bytes.chunks_exact(from.size()) {
        let converted = Scalar::from_le_bytes(from, element).cast(to);
        result.extend_from_slice(&converted.to_le_bytes()[..to.size()]);
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conversion_is_exact_if_no_hard_value_changes() {
        for (from, to) in DType::ALL.into_iter().cartesian_product(DType::ALL) {
            let largest_finite = Scalar::from_bits(
                from,
                Scalar::highest(from).real().bits() - u64::from(from.is_inexact()),
            );
            let hard = [
                Scalar::lowest(from),
                largest_finite,
                Scalar::from_bits(from, 1),
            ];
            let survives = |value: &Scalar| {
                let there = value.cast(to);
                there.to_c128() == value.to_c128() && there.to_int() == value.to_int()
            };
            assert_eq!(
                is_exact(from, to),
                hard.iter().all(survives),
                "{from} to {to}"
            );
        }
    }

    #[test]
    fn column_major_bytes_are_reordered() {
        assert_eq!(
            to_row_major(&[0, 3, 1, 4, 2, 5], &[2, 3], DType::U8),
            [0, 1, 2, 3, 4, 5]
        );
    }
}
