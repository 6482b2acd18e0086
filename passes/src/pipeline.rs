//! The graph passes in order, and the driver that verifies the module after each.

use irc_ir::Stage::{Initial, Real, Sharded, Transformed};
use irc_ir::{Error, Module, Result, Stage, unknown, verify};
use itertools::Itertools;

use crate::bin_sums::bin_sums;
use crate::bound_indices::bound_indices;
use crate::canonicalize::canonicalize;
use crate::context::{Context, Options, Warning};
use crate::drop_constraints::drop_constraints;
use crate::ffts::{factor_ffts, split_ffts};
use crate::fuse_multiply_add::fuse_multiply_add;
use crate::lower_sorts::lower_sorts;
use crate::recurrences::find_recurrences;
use crate::sharding::propagate_sharding;
use crate::simplify::simplify;
use crate::split_complex::split_complex;
use crate::split_components::split_components;
use crate::split_loops::split_loops;
use crate::split_scans::split_scans;
use crate::split_scatters::split_scatters;
use crate::timing::{VERIFICATION, timed};
use crate::transform::transform;
use crate::unroll_reductions::unroll_reductions;

/// A pass is a plain function. It may borrow the rules of another, but only the driver runs passes.
struct Pass {
    name: &'static str,
    run: fn(&Module, &mut Context) -> Result<Module>,
    /// What it assumes of the module.
    needs: Stage,
    /// What it promises of its result.
    leaves: Stage,
}

const PIPELINE: &[Pass] = &[
    Pass {
        name: "split-complex",
        run: split_complex,
        needs: Initial,
        leaves: Real,
    },
    Pass {
        name: "transform",
        run: transform,
        needs: Real,
        leaves: Transformed,
    },
    Pass {
        name: "canonicalize",
        run: canonicalize,
        needs: Transformed,
        leaves: Transformed,
    },
    Pass {
        name: "split-loops",
        run: split_loops,
        needs: Transformed,
        leaves: Transformed,
    },
    Pass {
        name: "factor-ffts",
        run: factor_ffts,
        needs: Transformed,
        leaves: Transformed,
    },
    Pass {
        name: "simplify",
        run: simplify,
        needs: Transformed,
        leaves: Transformed,
    },
    // These two come before anything looks at the mesh, so that the bits are the same on any.
    Pass {
        name: "bin-sums",
        run: bin_sums,
        needs: Transformed,
        leaves: Transformed,
    },
    Pass {
        name: "fuse-multiply-add",
        run: fuse_multiply_add,
        needs: Transformed,
        leaves: Transformed,
    },
    Pass {
        name: "find-recurrences",
        run: find_recurrences,
        needs: Transformed,
        leaves: Transformed,
    },
    Pass {
        name: "bound-indices",
        run: bound_indices,
        needs: Transformed,
        leaves: Transformed,
    },
    Pass {
        name: "propagate-sharding",
        run: propagate_sharding,
        needs: Transformed,
        leaves: Sharded,
    },
    // The rest need to know which dimensions are split.
    Pass {
        name: "split-ffts",
        run: split_ffts,
        needs: Sharded,
        leaves: Sharded,
    },
    Pass {
        name: "drop-constraints",
        run: drop_constraints,
        needs: Sharded,
        leaves: Sharded,
    },
    Pass {
        name: "lower-sorts",
        run: lower_sorts,
        needs: Sharded,
        leaves: Sharded,
    },
    Pass {
        name: "split-components",
        run: split_components,
        needs: Sharded,
        leaves: Sharded,
    },
    Pass {
        name: "unroll-reductions",
        run: unroll_reductions,
        needs: Sharded,
        leaves: Sharded,
    },
    Pass {
        name: "split-scans",
        run: split_scans,
        needs: Sharded,
        leaves: Sharded,
    },
    Pass {
        name: "split-scatters",
        run: split_scatters,
        needs: Sharded,
        leaves: Sharded,
    },
];

/// Former names of passes, graph and planning, which still work: `(former, current)`.
const ALIASES: [(&str, &str); 3] = [
    ("desugar", "canonicalize"),
    ("contract", "fuse-multiply-add"),
    ("schedule", "merge-kernels"),
];

/// The names of the graph passes, in the order in which [`optimize`] runs them.
pub fn pass_names() -> impl Iterator<Item = &'static str> {
    PIPELINE.iter().map(|pass| pass.name)
}

/// The name that a pass now has, given that or a former one.
pub fn current_name(name: &str) -> &str {
    let alias = ALIASES.iter().find(|&&(former, _)| former == name);
    alias.map_or(name, |&(_, current)| current)
}

/// Runs every graph pass. Each value of the result has a sharding.
pub fn optimize(module: Module, options: &Options, warnings: &mut Vec<Warning>) -> Result<Module> {
    run(PIPELINE, module, &mut Context { options, warnings })
}

/// Runs the passes of these names, in the order given.
pub fn run_named(
    module: Module,
    names: &[impl AsRef<str>],
    options: &Options,
    warnings: &mut Vec<Warning>,
) -> Result<Module> {
    let passes: Vec<_> = names.iter().map(|name| find(name.as_ref())).try_collect()?;
    run(passes, module, &mut Context { options, warnings })
}

fn find(name: &str) -> Result<&'static Pass> {
    PIPELINE
        .iter()
        .find(|pass| pass.name == current_name(name))
        .ok_or_else(|| unknown("pass", name, pass_names()))
}

fn run(
    passes: impl IntoIterator<Item = &'static Pass>,
    mut module: Module,
    context: &mut Context,
) -> Result<Module> {
    let mut stage = Stage::Initial;
    for pass in passes {
        // Most programs are real already, and need not be copied and verified once more.
        if pass.leaves == Real && !module.graph.has_complex() {
            stage = stage.max(Real);
            continue;
        }
        if stage < pass.needs && verify(&module, pass.needs).is_err() {
            let before = PIPELINE
                .iter()
                .find(|other| other.leaves >= pass.needs)
                .map_or("", |other| other.name);
            return Err(Error::new(format!(
                "the pass {:?} must follow {before:?}",
                pass.name
            )));
        }
        module = timed(pass.name, || (pass.run)(&module, context))?;
        stage = pass.leaves;
        timed(VERIFICATION, || verify(&module, stage)).map_err(|faults| {
            let name = pass.name;
            let faults = faults.join("\n");
            Error::internal(format!(
                "the pass {name:?} left a faulty graph:\n{faults}\n{module}"
            ))
        })?;
    }
    Ok(module)
}
