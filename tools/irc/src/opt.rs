//! `irc opt`: chosen passes, and what they leave. The FileCheck tests are written against it.

use clap::Args;
use irc_ir::{Result, ensure, unknown};
use irc_passes::{PLAN_PASSES, pass_names, plan_until, run_named};
use irc_run::{Job, Program, ProgramArgs, devices_at_hand};
use itertools::Itertools;

use crate::compile::TargetName;
use crate::source::Source;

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
    format!(
        "Graph passes in any order ({}; {ALL_GRAPH_PASSES} is all of these), then perhaps a plan pass, which implies those before it ({})",
        pass_names().join(", "),
        PLAN_PASSES.join(", ")
    )
}

impl OptArgs {
    pub fn execute(&self, job: &Job) -> Result<()> {
        let (graph_passes, last_plan_pass) = self.passes()?;
        let source = Source::open(job, &self.program, &|| devices_at_hand(job, None))?;
        let options = &source.driver.options;
        let module = source.warning(job, |warnings| {
            run_named(source.module.clone(), &graph_passes, options, warnings)
        })?;
        match last_plan_pass {
            Some(last) => job.print(plan_until(&module, self.target.into(), options, last)?),
            None => job.print(module),
        }
    }

    fn passes(&self) -> Result<(Vec<&str>, Option<&str>)> {
        let mut graph_passes = Vec::new();
        let mut planned = None;
        for name in self
            .passes
            .iter()
            .map(|name| name.trim())
            .filter(|name| !name.is_empty())
        {
            let position = PLAN_PASSES.iter().position(|&known| known == name);
            match name {
                _ if position.is_some() => {}
                ALL_GRAPH_PASSES => graph_passes.extend(pass_names().map(|name| name as &str)),
                _ if pass_names().contains(name) => graph_passes.push(name),
                _ => {
                    return Err(unknown(
                        "pass",
                        name,
                        pass_names().chain(PLAN_PASSES).chain([ALL_GRAPH_PASSES]),
                    ));
                }
            }
            if let Some(planned) = planned {
                ensure!(
                    position > Some(planned),
                    "the pass {name:?} cannot follow {:?}",
                    PLAN_PASSES[planned]
                );
            }
            planned = position;
        }
        Ok((graph_passes, planned.map(|position| PLAN_PASSES[position])))
    }
}
