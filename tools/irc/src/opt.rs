//! `irc opt`: chosen passes, and what they leave. The FileCheck tests are written against it.

use clap::Args;
use irc_ir::{Result, ensure, unknown};
use irc_passes::{current_name, pass_names, plan_pass_names, plan_until, run_named};
use irc_run::{Job, ProgramArgs};
use itertools::Itertools;

use crate::compile::TargetName;

/// Stands for all the graph passes, in their order.
const ALL_GRAPH_PASSES: &str = "optimize";

/// Run the named passes on a program, and print the graph or the schedule that they leave
#[derive(Args)]
pub struct OptArgs {
    #[arg(long, value_name = "A,B", value_delimiter = ',', help = passes_help())]
    passes: Vec<String>,
    /// The kind of device to plan for
    #[arg(long, value_enum, default_value_t)]
    target: TargetName,
    #[command(flatten)]
    program: ProgramArgs,
}

fn passes_help() -> String {
    let graph = pass_names().join(", ");
    let planning = plan_pass_names().join(", ");
    format!(
        "Graph passes in any order ({graph}; {ALL_GRAPH_PASSES} is all of these), then perhaps a \
         planning pass, which implies those before it ({planning})"
    )
}

impl OptArgs {
    pub fn execute(&self, job: &Job) -> Result<()> {
        let (graph_passes, last_plan_pass) = self.passes()?;
        let source = crate::open_to_compile(job, &self.program, Some(self.target.into()))?;
        let options = &source.driver.options;
        let module = source.with_warnings(|warnings| {
            run_named(source.module.clone(), &graph_passes, options, warnings)
        })?;
        let Some(last) = last_plan_pass else {
            return job.print(module);
        };
        job.print(source.with_warnings(|warnings| {
            plan_until(&module, self.target.into(), last, options, warnings)
        })?)
    }

    /// The graph passes to run, and the last planning pass if there is one.
    fn passes(&self) -> Result<(Vec<&str>, Option<&str>)> {
        let mut graph_passes = Vec::new();
        let mut last_planning = None;
        let plan_position = |name| plan_pass_names().position(|known| known == current_name(name));
        let names = self.passes.iter().map(|name| name.trim());
        for name in names.filter(|name| !name.is_empty()) {
            if name == ALL_GRAPH_PASSES {
                graph_passes.extend(pass_names().map(|name| name as &str));
            } else if pass_names().contains(current_name(name)) {
                graph_passes.push(name);
            } else if plan_position(name).is_none() {
                let known = pass_names()
                    .chain(plan_pass_names())
                    .chain([ALL_GRAPH_PASSES]);
                return Err(unknown("pass", name, known));
            }
            if let Some(last) = last_planning {
                ensure!(
                    plan_position(name) > plan_position(last),
                    "the pass {name:?} cannot follow {last:?}"
                );
            }
            last_planning = plan_position(name).map(|_| name);
        }
        Ok((graph_passes, last_planning))
    }
}
