//! Tells from the environment whether `mpirun`, `mpiexec` or `srun` started this process.
//!
//! `SLURM_NTASKS` and `SLURM_PROCID` are no signs: a plain batch script has them too.

use std::env;

/// Whether a launcher started this process as a rank of a job.
pub fn launched() -> bool {
    least_size().is_some()
}

/// This process's position among the job's on its machine, by its launcher's word.
pub(crate) fn local_rank() -> Option<usize> {
    [
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "MV2_COMM_WORLD_LOCAL_RANK",
        "MPI_LOCALRANKID",
        "PALS_LOCAL_RANKID",
        // Last, as the ranks of `mpirun` in a Slurm job inherit one value.
        "SLURM_LOCALID",
    ]
    .into_iter()
    .find_map(|name| env::var(name).ok()?.parse().ok())
}

/// The fewest processes that the job has, by its launcher's word.
pub(super) fn least_size() -> Option<usize> {
    least_size_in(|name| env::var(name).ok()?.parse().ok())
}

fn least_size_in(variable: impl Fn(&str) -> Option<usize>) -> Option<usize> {
    let counted = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MPI_LOCALNRANKS"]
        .into_iter()
        .find_map(&variable);
    // `srun --pty bash` is a step of one task, and the programs that its shell starts are no ranks.
    let step = || variable("SLURM_STEP_NUM_TASKS").filter(|&tasks| tasks > 1);
    let ranked = || {
        ["PMIX_RANK", "PMI_RANK"]
            .into_iter()
            .find_map(&variable)
            .map(|rank| rank + 1)
    };
    counted.or_else(step).or_else(ranked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launchers_are_told_from_batch_scripts() {
        let size = |set: &[(&str, usize)]| {
            least_size_in(|name| Some(set.iter().find(|entry| entry.0 == name)?.1))
        };
        assert_eq!(
            size(&[("OMPI_COMM_WORLD_SIZE", 4), ("SLURM_STEP_NUM_TASKS", 2)]),
            Some(4)
        );
        assert_eq!(size(&[("MPI_LOCALNRANKS", 1)]), Some(1));
        assert_eq!(size(&[("SLURM_STEP_NUM_TASKS", 8)]), Some(8));
        assert_eq!(size(&[("PMIX_RANK", 2)]), Some(3));
        assert_eq!(size(&[("SLURM_NTASKS", 8), ("SLURM_PROCID", 0)]), None);
        assert_eq!(size(&[("SLURM_STEP_NUM_TASKS", 1)]), None);
    }
}
