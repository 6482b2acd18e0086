//! All that a compilation makes, in the form that is cached and sent to other ranks.

use irc_ir::schedule::Block;
use irc_ir::{Graph, Module, SourceLoc};
use irc_passes::Warning;
use irc_runtime::{Code, Compiled};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::codegen::line_info;

#[derive(Serialize, Deserialize)]
pub(super) struct Artifact {
    compiled: Compiled,
    warnings: Vec<(String, SourceLoc)>,
    /// Where each node of the module was written. An equal graph from elsewhere has its own places
    /// in the same order.
    places: Vec<SourceLoc>,
}

impl Artifact {
    pub fn new(module: &Module, compiled: Compiled, warnings: Vec<Warning>) -> Self {
        let warnings = warnings
            .into_iter()
            .map(|Warning { message, loc }| (message, loc))
            .collect();
        Self {
            compiled,
            warnings,
            places: places(&module.graph).into_iter().cloned().collect(),
        }
    }

    /// The code and the warnings, pointing into the source of `module`, whose graph equals the one
    /// that was compiled.
    pub fn open(mut self, module: &Module, warnings: &mut Vec<Warning>) -> Compiled {
        // Reversed, so that of several nodes from one place the first decides.
        let moved: FxHashMap<_, _> = self
            .places
            .iter()
            .zip(places(&module.graph))
            .rev()
            .collect();
        let relocate = |loc: &SourceLoc| {
            moved
                .get(loc)
                .map_or_else(SourceLoc::default, |&new| new.clone())
        };
        warnings.extend(self.warnings.into_iter().map(|(message, loc)| Warning {
            message,
            loc: relocate(&loc),
        }));
        relocate_steps(&mut self.compiled.schedule.main, &relocate);
        if let Code::Cuda(code) = &mut self.compiled.code
            && !self.places.iter().eq(places(&module.graph))
        {
            code.ptx =
                line_info::relocate(&code.ptx, self.places.iter().zip(places(&module.graph)));
        }
        self.compiled
    }
}

fn places(graph: &Graph) -> Vec<&SourceLoc> {
    let nodes = graph.nodes().map(|(_, node)| node);
    nodes
        .flat_map(|node| {
            [&node.loc]
                .into_iter()
                .chain(node.op.bodies().into_iter().flat_map(places))
        })
        .collect()
}

fn relocate_steps(block: &mut Block, relocate: &dyn Fn(&SourceLoc) -> SourceLoc) {
    for step in &mut block.steps {
        step.loc = relocate(&step.loc);
        step.blocks_mut()
            .into_iter()
            .for_each(|inner| relocate_steps(inner, relocate));
    }
}

#[cfg(test)]
mod tests {
    use irc_ir::schedule::Target;
    use irc_runtime::CudaCode;

    use super::*;
    use crate::driver::Driver;
    use crate::driver::tests::module;

    #[test]
    fn steps_and_warnings_point_into_the_source_of_whoever_asks() {
        let first = module("a.json", str::to_owned);
        let second = module("b.json", |text| format!("\n\n{text}"));
        let schedule = Driver::default()
            .schedule(&first, Target::Cuda, &mut Vec::new())
            .unwrap();
        let warning = Warning {
            message: "careful".into(),
            loc: schedule.main.steps[0].loc.clone(),
        };
        assert_eq!((&*warning.loc.file, warning.loc.line), ("a.json", 3));

        let code = Code::Cuda(CudaCode {
            arch: String::new(),
            ptx: String::new(),
            geometries: Vec::new(),
        });
        let mut warnings = Vec::new();
        let opened = Artifact::new(&first, Compiled { schedule, code }, vec![warning])
            .open(&second, &mut warnings);
        for loc in [&opened.schedule.main.steps[0].loc, &warnings[0].loc] {
            assert_eq!((&*loc.file, loc.line), ("b.json", 5));
        }
    }
}
