//! The one list of supported custom calls, by the name of their target.

use itertools::Itertools;

use super::rules::{Rule, identity};
use super::{Site, linalg, sort};
use irc_ir::routine::{Callback, ClosureId, Routine};
use irc_ir::{Result, Scalar, Value, bail};

pub fn find(target: &str) -> Option<Rule> {
    Some(match target {
        "LayoutConstraint" | "MoveToDevice" | "MoveToHost" | "Sharding" => Rule::Many(identity),
        "annotate_device_placement" | "xla.sdy.FuncResultSharding" => Rule::Many(identity),
        "AllocateBuffer" => Rule::One(|site| site.b.zeros(site.declared()?)),
        "ApproxTopK" => Rule::Many(sort::approximate_top_k),
        "mhlo.topk" => Rule::Many(sort::top_k),
        "irc_callback" => Rule::Many(callback),
        "shape_assertion" => Rule::Many(shape_assertion),
        _ => return linalg::lapack(target),
    })
}

/// A call of the closure at `index` in the table that the program is run with. It takes no token,
/// since effects happen in the order of the text.
fn callback(site: &Site) -> Result<Vec<Value>> {
    let closure = ClosureId(site.attributes.require("index")?.number()?);
    // Only arrays of one shape are cut alike. Any others are passed whole.
    let shapes = site.args.iter().map(|&x| site.b.shape(x));
    let batch = match shapes.filter(|shape| !shape.is_empty()).all_equal_value() {
        Ok(shape) if site.attributes.is_true("partitioned") => (0..shape.len()).collect(),
        _ => Vec::new(),
    };
    let callback = Callback {
        closure,
        result_types: site.op.types.clone(),
        batch,
        has_effect: site.attributes.is_true("has_side_effect"),
        linearity: None,
        complex: Default::default(),
        derivative: None,
    };
    site.b.call(Routine::Callback(callback), site.args)
}

/// What `jax.export` assumed of some shapes. They are all known here, and so is the answer.
fn shape_assertion(site: &Site) -> Result<Vec<Value>> {
    match site.args.first().and_then(|&holds| site.b.splat(holds)) {
        Some(holds) if holds == Scalar::from(true) => Ok(Vec::new()),
        Some(_) => bail!("{}", site.attributes.require("error_message")?.string()?),
        None => bail!(Unsupported: "the condition must be known while compiling"),
    }
}
