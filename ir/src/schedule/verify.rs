//! Checks a schedule after each pass: every array is defined once, before it is read and not read
//! after its last use, and kernels' dtypes agree with their expressions and arrays. That each
//! access falls in its buffer depends on the rank, so the runtime checks it when it loads the
//! schedule.

use itertools::Itertools;

use super::{Action, ArrayId, Block, Expr, Launch, Schedule};
use crate::{Result, ensure};

impl Schedule {
    pub fn verify(&self) -> Result<()> {
        let mut live = vec![false; self.arrays.len()];
        define(&mut live, self.constants.iter().map(|&(array, _)| array))?;
        self.verify_block(&self.main, &mut live)
    }

    fn verify_block(&self, block: &Block, live: &mut [bool]) -> Result<()> {
        let check_live = |live: &[bool], arrays: &[ArrayId]| {
            ensure!(
                arrays.iter().all(|array| live[array.index()]),
                "one of {arrays:?} is read while it does not exist"
            );
            Ok(())
        };
        define(live, block.params.iter().copied())?;
        for step in &block.steps {
            check_live(live, &step.reads())?;
            if let Action::Launch(launch) = &step.action {
                self.verify_launch(launch)
                    .map_err(|error| error.context(launch.kernel).at(&step.loc))?;
            }
            step.blocks()
                .into_iter()
                .try_for_each(|inner| self.verify_block(inner, live))?;
            define(live, step.defines())?;
            step.last_uses
                .iter()
                .for_each(|array| live[array.index()] = false);
        }
        check_live(live, &block.results)
    }

    fn verify_launch(&self, launch: &Launch) -> Result<()> {
        let kernel = self.kernel(launch.kernel);
        let types = launch
            .operands()
            .map(|array| &self.array(array).ty)
            .collect_vec();
        ensure!(
            kernel.shape == launch.domain.shape(),
            "its domain is not the launch's"
        );
        for access in kernel.accesses() {
            ensure!(
                types
                    .get(access.operand)
                    .is_some_and(|ty| ty.ndim() == access.map.len()),
                "{} fits no operand",
                access.map
            );
        }
        for (position, (expr, dtype)) in kernel.exprs.iter().enumerate() {
            ensure!(
                expr.inputs().iter().all(|input| input.index() < position),
                "expression {position} reads a later one"
            );
            let wanted = match expr {
                Expr::Load(access) => types[access.operand].dtype,
                Expr::Apply(op, args) => {
                    op.result_dtype(&args.iter().map(|&arg| kernel.dtype(arg)).collect_vec())?
                }
                _ => *dtype,
            };
            ensure!(
                wanted == *dtype,
                "expression {position} is {wanted}, not {dtype}"
            );
        }
        for store in &kernel.stores {
            ensure!(
                kernel.dtype(store.value) == types[store.access.operand].dtype,
                "a store has the wrong dtype"
            );
        }
        Ok(())
    }
}

fn define(live: &mut [bool], arrays: impl IntoIterator<Item = ArrayId>) -> Result<()> {
    for array in arrays {
        ensure!(
            !std::mem::replace(&mut live[array.index()], true),
            "{array} is defined twice"
        );
    }
    Ok(())
}
