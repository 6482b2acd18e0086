//! Tells the user of the routines that a target leaves to the host.

use irc_ir::schedule::Target;
use irc_ir::{Graph, Node, Op};
use itertools::Itertools;

use crate::Warning;

/// One warning for them all, at the first.
pub(super) fn warning(graph: &Graph, target: Target) -> Option<Warning> {
    let mut calls = Vec::new();
    collect(graph, target, &mut calls);
    let loc = calls.first()?.0.loc.clone();
    let names = calls.iter().filter_map(|(_, text)| text.split(' ').next());
    let message = format!(
        "the host computes {}, so arrays are copied from the GPU and back at every call",
        names.unique().join(", ")
    );
    Some(Warning { message, loc })
}

/// Each such call, with its routine as it displays.
fn collect<'a>(graph: &'a Graph, target: Target, calls: &mut Vec<(&'a Node, String)>) {
    for (_, node) in graph.nodes() {
        if let Op::Call(call) = &node.op
            && call.routine.is_missing_on(target)
        {
            calls.push((node, call.routine.to_string()));
        }
        for body in node.op.bodies() {
            collect(body, target, calls);
        }
    }
}
