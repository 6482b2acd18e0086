use std::f64::consts::TAU;

use super::*;
use crate::vector::Real;

const KINDS: [Kind; 4] = [
    Kind::Forward,
    Kind::Inverse,
    Kind::RealForward,
    Kind::RealInverse,
];

/// The planes and the elements of a line, before and after.
fn sides(kind: Kind, length: usize) -> [(usize, usize); 2] {
    match kind {
        Kind::Forward | Kind::Inverse => [(2, length), (2, length)],
        Kind::RealForward => [(1, length), (2, length / 2 + 1)],
        Kind::RealInverse => [(2, length / 2 + 1), (1, length)],
    }
}

fn sample(part: usize, line: usize, element: usize) -> f64 {
    ((part * 37 + line * 11 + element * element * 5) % 23) as f64 / 8.0 - 1.0
}

/// The transform of `lines` of samples that are rows or columns, by plane, line and element.
fn transformed<T: Real>(
    plan: &Plan,
    [from, to]: [(usize, usize); 2],
    lines: usize,
    are_rows: bool,
) -> Vec<T> {
    let strides = |elements| if are_rows { (1, elements) } else { (lines, 1) };
    let indices = |(planes, elements): (usize, usize)| {
        let (along, across) = strides(elements);
        (0..planes * lines * elements).map(move |k| {
            let (part, line, element) = (k / elements / lines, k / elements % lines, k % elements);
            let position = part * lines * elements + line * across + element * along;
            (position, sample(part, line, element))
        })
    };
    let planes = |data: &mut [T], elements: usize| -> Vec<Plane> {
        let (along, across) = strides(elements);
        let plane = |part: &mut [T]| Plane {
            start: part.as_mut_ptr().cast(),
            along: along as isize,
            across: across as isize,
        };
        data.chunks_mut(lines * elements).map(plane).collect()
    };
    let mut input = vec![T::zero(); from.0 * lines * from.1];
    let mut output = vec![T::zero(); to.0 * lines * to.1];
    indices(from).for_each(|(position, value)| input[position] = T::nearest(value));
    let sheet = Sheet {
        lines,
        from: &planes(&mut input, from.1),
        to: &planes(&mut output, to.1),
    };
    // SAFETY: the planes cover two vectors of the plan's precision.
    unsafe { plan.run(sheet) };
    indices(to).map(|(position, _)| output[position]).collect()
}

/// One element of the result, from the definition.
fn defined(kind: Kind, length: usize, part: usize, line: usize, k: usize) -> f64 {
    let element = |j: usize| match kind {
        Kind::RealForward => (sample(0, line, j), 0.0),
        Kind::RealInverse if 2 * j > length => {
            (sample(0, line, length - j), -sample(1, line, length - j))
        }
        _ => (sample(0, line, j), sample(1, line, j)),
    };
    let (sign, scale) = match kind {
        Kind::Forward | Kind::RealForward => (-1.0, 1.0),
        Kind::Inverse | Kind::RealInverse => (1.0, 1.0 / length as f64),
    };
    let term = |j: usize| {
        let (sin, cos) = (sign * TAU * (j * k % length) as f64 / length as f64).sin_cos();
        let (re, im) = element(j);
        [re * cos - im * sin, re * sin + im * cos][part]
    };
    scale * (0..length).map(term).sum::<f64>()
}

fn check<T: Real + Into<f64>>(plan: fn(Kind, usize) -> Plan, epsilon: f64) {
    for kind in KINDS {
        for length in [1, 2, 3, 4, 7, 8, 10, 18, 37, 48] {
            let plan = plan(kind, length);
            let sides = sides(kind, length);
            for lines in [1, 5, 27] {
                let rows = transformed::<T>(&plan, sides, lines, true);
                assert_eq!(rows, transformed::<T>(&plan, sides, lines, false));
                let elements = sides[1].1;
                for (k, &got) in rows.iter().enumerate() {
                    let (part, line) = (k / elements / lines, k / elements % lines);
                    let want = defined(kind, length, part, line, k % elements);
                    let error = (got.into() - want).abs();
                    assert!(error <= 8.0 * epsilon * length as f64, "{kind:?} {length}");
                }
            }
        }
    }
}

#[test]
fn rows_and_columns_get_the_same_right_values() {
    check::<f32>(Plan::single, f32::EPSILON.into());
    check::<f64>(Plan::double, f64::EPSILON);
}
