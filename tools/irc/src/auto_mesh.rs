//! `--mesh auto`: plans the program on each way of sizing its mesh, and keeps the one with the
//! least traffic.

use irc_ir::schedule::Schedule;
use irc_ir::{Error, Mesh, Result};
use irc_run::Cost;
use itertools::Itertools;

/// Each candidate is planned, which takes some milliseconds. Of more, the most nearly cubic are
/// tried.
const MAX_CANDIDATES: usize = 64;

/// Enough for every split of 2²⁰ devices over five axes.
const MAX_ENUMERATED: usize = 20_000;

/// An axis that splits nothing moves nothing, as its devices all do the same work. So traffic
/// decides only among the meshes whose busiest device does at most this many times the least work.
const WORK_SLACK: f64 = 1.25;

/// `mesh` with sizes whose product is `devices`.
pub fn best_mesh(
    mesh: &Mesh,
    devices: usize,
    plan: &dyn Fn(&Mesh) -> Result<Schedule>,
) -> Result<Mesh> {
    let axes = mesh.axes().map(|axis| mesh.name(axis)).collect_vec();
    let no_axes = || {
        Error::new(format!(
            "--mesh auto: the program has no mesh axes to spread over {devices} devices"
        ))
        .with_help("give it a mesh, and shard its inputs")
    };
    // The limit on devices comes first, as factoring takes time.
    Mesh::new([("", devices as i64)])?;
    let mut candidates = factorisations(devices as i64, axes.len())
        .take(MAX_ENUMERATED)
        .collect_vec();
    candidates.sort_by_key(|sizes| sizes.iter().sum::<i64>());
    let costed = candidates.into_iter().take(MAX_CANDIDATES).map(|sizes| {
        let mesh = Mesh::new(axes.iter().copied().zip(sizes))?;
        Ok((Cost::of(&plan(&mesh)?), mesh))
    });
    let (possible, failures): (Vec<_>, Vec<Error>) = costed.partition_result();
    let least_work = possible
        .iter()
        .map(|(cost, _)| cost.points)
        .min()
        .unwrap_or_default();
    let efficient = possible
        .into_iter()
        .filter(|(cost, _)| cost.points as f64 <= WORK_SLACK * least_work as f64);
    let best = efficient
        .min_by_key(|(cost, _)| (cost.traffic, cost.points))
        .map(|(_, mesh)| mesh);
    best.ok_or_else(|| failures.into_iter().next().unwrap_or_else(no_axes))
}

/// Every list of `count` sizes with this product. Those that split earlier axes more come first,
/// and so win ties: those axes usually split outer dimensions, whose faces are contiguous.
fn factorisations(product: i64, count: usize) -> Box<dyn Iterator<Item = Vec<i64>>> {
    match count {
        0 => Box::new((product == 1).then(Vec::new).into_iter()),
        1 => Box::new([vec![product]].into_iter()),
        _ => {
            let small = (1..=product.isqrt()).filter(|size| product % size == 0);
            let divisors = small
                .flat_map(|size| [size, product / size])
                .sorted()
                .dedup()
                .collect_vec();
            Box::new(divisors.into_iter().rev().flat_map(move |first| {
                factorisations(product / first, count - 1)
                    .map(move |rest| [vec![first], rest].concat())
            }))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_factorisation_is_found_once() {
        assert_eq!(factorisations(4, 2).collect_vec(), [[4, 1], [2, 2], [1, 4]]);
        assert_eq!(factorisations(12, 3).count(), 18);
        assert_eq!(
            (factorisations(1, 0).count(), factorisations(2, 0).count()),
            (1, 0)
        );
    }
}
