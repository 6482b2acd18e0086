//! The closures through which a program calls Python.
//!
//! A module numbers its callbacks from 0, so that equal programs share their code whatever was
//! traced before them. Python finds one by that number and the module's own.

use std::sync::Arc;

use irc_ir::routine::{Block, Callback, Closure, Routine};
use irc_ir::{Graph, HostArray, Op, Result, SourceLoc, ensure};
use itertools::Itertools;

use crate::ffi::python::{self, ModuleId};

pub fn closures(graph: &Graph, module: ModuleId) -> Vec<Closure> {
    let mut table = Vec::new();
    collect(graph, module, &mut table);
    table
}

fn collect(graph: &Graph, module: ModuleId, table: &mut Vec<Closure>) {
    for (_, node) in graph.nodes() {
        if let Op::Call(call) = &node.op
            && let Routine::Callback(callback) = &call.routine
        {
            let position = callback.closure.0;
            let closure = closure(callback, module, &node.loc);
            // Any closure can fill the place of one that the graph has dropped.
            table.resize(table.len().max(position + 1), closure.clone());
            table[position] = closure;
        }
        for body in node.op.bodies() {
            collect(body, module, table);
        }
    }
}

fn closure(callback: &Callback, module: ModuleId, loc: &SourceLoc) -> Closure {
    let position = callback.closure.0;
    let types = callback.result_types.clone();
    let function = move |blocks: Vec<Block>| -> Result<Vec<HostArray>> {
        let args = blocks.iter().map(|block| &block.data);
        let results = python::call(module, position, args)?;
        let sizes = types.iter().map(|ty| ty.bytes() as usize);
        ensure!(
            results.iter().map(Vec::len).eq(sizes),
            Internal: "Python's results are not the bytes of ({})",
            types.iter().join(", ")
        );
        let typed = types.iter().cloned().zip(results);
        Ok(typed
            .map(|(ty, bytes)| HostArray::from_bytes(ty, bytes))
            .collect())
    };
    Closure {
        function: Arc::new(function),
        loc: loc.clone(),
    }
}
