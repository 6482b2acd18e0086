//! How the dimensions on the two sides of a reshape correspond.

use itertools::Itertools;

/// The shortest runs of dimensions that hold the same elements on both sides, in order. Extents of
/// 1 belong to no run. The shapes must have the same number of elements; if that is 0 there are no
/// runs.
pub(crate) fn groups(from: &[i64], to: &[i64]) -> Vec<[Vec<usize>; 2]> {
    if from.contains(&0) {
        return Vec::new();
    }
    let shapes = [from, to];
    let mut dims = shapes.map(|shape| shape.iter().positions(|&n| n > 1));
    let mut done = Vec::new();
    let mut group = [Vec::new(), Vec::new()];
    let mut sizes = [1, 1];
    loop {
        let side = usize::from(sizes[1] < sizes[0]);
        let Some(dim) = dims[side].next() else {
            return done;
        };
        group[side].push(dim);
        sizes[side] *= shapes[side][dim];
        if sizes[0] == sizes[1] {
            done.push(std::mem::take(&mut group));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_end_where_the_sizes_meet() {
        let want = [
            [vec![0, 2], vec![0, 1]],
            [vec![3], vec![2]],
            [vec![4], vec![4, 5]],
        ];
        assert_eq!(groups(&[4, 1, 6, 5, 6], &[3, 8, 5, 1, 2, 3]), want);
    }
}
