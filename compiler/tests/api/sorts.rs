//! Sorts, by keys and by comparators.

use irc::ndarray::array;
use irc::prelude::*;

use crate::support::{cases, check};

#[test]
fn ties_keep_their_order() {
    check(|| {
        let v = Array::constant(&[2.0, f64::NAN, 0.0, -1.0, -0.0, 2.0]);
        let m = Array::constant(&array![[3, 1, 3], [2, 5, 0]]);
        let (best, places) = m.top_k(2, -1);
        let line = Array::iota(DType::I32, [6], 0);
        cases![
            v.argsort(0) => [3, 2, 4, 0, 5, 1],
            m.sort(0) => [2, 1, 0, 3, 5, 3],
            best => [3, 3, 5, 2],
            places => [0, 2, 1, 0],
            sort_by_keys([line % 2, -line / 3], line, 0) => [4, 0, 2, 3, 5, 1],
        ]
    });
}

#[test]
fn a_comparator_may_read_what_is_around_it() {
    check(|| {
        let v = Array::constant(&[1.0, 9.0, 4.0, 6.0, 5.0]);
        let mean = v.mean();
        let nearer = |a: Array, b: Array| (a - mean).abs().less((b - mean).abs());
        let above = |a: Array, b: Array| (a - b).greater(mean - 5.0);
        cases![
            sort_by(v, 0, nearer) => [5, 4, 6, 1, 9],
            sort_by(v, 0, above) => [9, 6, 5, 4, 1],
        ]
    });
}

#[test]
fn a_comparator_that_is_no_order_loses_nothing() {
    check(|| {
        let line = Array::iota(DType::I32, [7], 0);
        let circular = |a: Array, b: Array| ((a - b + 9) % 3).equal(1);
        cases![sort_by(line, 0, circular).sort(0) => [0, 1, 2, 3, 4, 5, 6]]
    });
}

#[test]
fn gradients_go_back_where_the_elements_came_from() {
    check(|| {
        let v = Array::constant(&[3.0, 1.0, 2.0]);
        let weights = Array::constant(&[10.0, 20.0, 30.0]);
        cases![
            grad(|v: Array| (v.sort(0) * weights).sum())(v) => [30, 10, 20],
            grad(|v: Array| v.top_k(2, 0).0.prod())(v) => [2, 0, 3],
        ]
    });
}
