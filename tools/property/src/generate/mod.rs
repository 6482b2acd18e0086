//! Random programs. Each is valid, so any error from the compiler is a fault.

mod components;
mod departures;
mod elementwise;
mod folds;
mod linalg;
mod movement;
mod nested;
mod rows;
mod small_loop;
mod sorts;
mod spectral;
mod stencil;
mod strided;
mod sweeps;
mod tallies;
mod time_loop;
mod updates;
mod values;
mod vast;

use fastrand::Rng;
use irc_ir::{ArrayType, Shape};
use irc_readers::program::Ast;
use itertools::{Itertools, chain, izip};
use serde_json::{Value as Json, json};

pub use self::vast::generate_vast;

/// A mesh that is listed twice is twice as likely.
#[rustfmt::skip]
const MESHES: &[&[i64]] = &[
    &[], &[],
    &[1], &[2], &[2], &[3], &[3], &[4], &[5],
    &[2, 2], &[2, 2], &[3, 2], &[2, 3], &[1, 3], &[2, 1, 2],
    &[8], &[2, 2, 2],
];
const MESH_AXES: [&str; 3] = ["x", "y", "z"];

/// The depth of bodies from which a chain has no further ops with bodies.
const MAX_DEPTH: usize = 3;

/// A named value of the program.
#[derive(Clone)]
struct Var {
    name: String,
    ty: ArrayType,
}

/// Adds an op that reads the value, unless it cannot take that type.
type Rule = fn(&mut Generator, &Var) -> Option<Var>;

/// What the bodies around a node allow.
#[derive(Clone, Copy, Default)]
struct Setting {
    depth: usize,
    differentiated: bool,
    per_device: bool,
    /// Under control flow on which devices may disagree.
    divergent: bool,
}

struct Generator {
    rng: Rng,
    mesh: &'static [i64],
    /// Whether every float is an `f64`, so that derivatives can be checked closely.
    precise: bool,
    /// Whether most floats are complex.
    complex: bool,
    /// Whether the program is only planned, so that nothing need be short enough to interpret.
    is_vast: bool,
    /// The most elements that a value may have.
    largest: i64,
    setting: Setting,
    inputs: Vec<(Var, Json)>,
    /// The nodes so far of the innermost body.
    nodes: Vec<Json>,
    /// The results of nodes, and the parameters, that are in scope.
    visible: Vec<Var>,
    names: usize,
}

/// The program of a seed, and whether it is fit for [checking derivatives](crate::derivatives).
pub fn generate(seed: u64) -> (Ast, bool) {
    let mut rng = Rng::with_seed(seed);
    let mesh = MESHES[rng.usize(..MESHES.len())];
    // On more than 16 devices, an all-reduce climbs a tree.
    let mesh: &[i64] = match seed % 64 {
        21 => &[17],
        53 => &[6, 3],
        _ => mesh,
    };
    let precise = rng.u8(..5) == 0;

    let setting = Setting {
        differentiated: precise,
        ..Setting::default()
    };
    let mut g = Generator {
        precise,
        complex: seed % 8 == 3,
        setting,
        ..Generator::new(rng, mesh)
    };
    let last = match g.rng.u8(..100) {
        0..45 => g.simulation(),
        45..48 => g.large(),
        48..56 => g.table_updates(),
        92..100 => g.small_loop(),
        56 | 57 => g.sparse_sums(),
        78 => g.particle_deposits(),
        79 | 80 => g.deposits(),
        82..86 => g.advection(),
        81 => g.monitored_loop(),
        86 => g.long_filter(),
        87 => g.convolution(),
        88..91 => g.short_rows(),
        91 => g.sliding_sums(),
        _ => {
            let ty = g.any_type();
            let count = g.rng.usize(1..8);
            let first = g.input(&ty);
            g.chain(&first, count)
        }
    };
    // Half of the programs hide their intermediate values, so that those are fused.
    let others = if g.chance(50) {
        g.rng.choose_multiple(g.visible.clone(), 3)
    } else {
        Vec::new()
    };
    let outputs = chain([last], others)
        .map(|var| var.name)
        .unique()
        .collect_vec();
    (g.program(&g.inputs, &g.nodes, &outputs), precise)
}

impl Generator {
    fn new(rng: Rng, mesh: &'static [i64]) -> Self {
        Self {
            rng,
            mesh,
            precise: false,
            complex: false,
            is_vast: false,
            largest: 4000,
            setting: Setting::default(),
            inputs: Vec::new(),
            nodes: Vec::new(),
            visible: Vec::new(),
            names: 0,
        }
    }

    fn program(&self, inputs: &[(Var, Json)], nodes: &[Json], outputs: &[String]) -> Ast {
        let input = |(var, sharding): &(Var, Json)| {
            json!({
                "name": var.name,
                "dtype": var.ty.dtype.name(),
                "shape": var.ty.shape,
                "sharding": sharding,
            })
        };
        let document = json!({
            "version": 1,
            "mesh": {"axes": self.axes(), "shape": self.mesh},
            "inputs": inputs.iter().map(input).collect_vec(),
            "nodes": nodes,
            "outputs": outputs,
        });
        Ast::from_json("random.json", document.to_string().as_bytes())
            .expect("the generator keeps to the format")
    }

    fn axes(&self) -> &'static [&'static str] {
        &MESH_AXES[..self.mesh.len()]
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn dim(&mut self, x: &Var) -> Option<usize> {
        self.rng.choice(0..x.ty.ndim())
    }

    fn declare(&mut self, ty: &ArrayType) -> Var {
        self.names += 1;
        Var {
            name: format!("v{}", self.names),
            ty: ty.clone(),
        }
    }

    /// Adds a node whose results are known to have these types.
    fn emit(&mut self, op: &str, args: &[&Var], mut node: Json, types: &[ArrayType]) -> Vec<Var> {
        let results = types.iter().map(|ty| self.declare(ty)).collect_vec();
        node["op"] = op.into();
        node["name"] = names(&results);
        node["args"] = names(args.iter().copied());
        self.nodes.push(node);
        self.visible.extend_from_slice(&results);
        results
    }

    /// As [`emit`](Self::emit), for a node with one result.
    fn emit_one(&mut self, op: &str, args: &[&Var], node: Json, ty: ArrayType) -> Var {
        self.emit(op, args, node, &[ty]).remove(0)
    }

    /// The result of a node without a body, if its type rule allows it.
    fn result_type(&self, op: &str, args: &[&Var], attributes: &Json) -> Option<ArrayType> {
        let mut node = attributes.clone();
        node["op"] = op.into();
        node["name"] = "result".into();
        node["args"] = names(args.iter().copied());
        let inputs = args
            .iter()
            .unique_by(|var| &var.name)
            .map(|&var| (var.clone(), Json::Null))
            .collect_vec();
        let alone = self.program(&inputs, &[node], &["result".into()]);
        Some(alone.desugar(None).ok()?.graph.result_types().remove(0))
    }

    /// Adds a node without a body, if its type rule allows it and its result is not too large.
    fn try_op(&mut self, op: &str, args: &[&Var], attributes: Json) -> Option<Var> {
        let ty = self.result_type(op, args, &attributes)?;
        let largest_arg = args.iter().map(|var| var.ty.len()).max().unwrap_or(0);
        let fits = ty.len() <= self.largest.max(largest_arg * 5 / 4) && ty.ndim() <= 5;
        fits.then(|| self.emit_one(op, args, attributes, ty))
    }

    /// Adds a node that is known to be valid, whatever its size.
    fn op(&mut self, op: &str, args: &[&Var], attributes: Json) -> Var {
        let ty = self.result_type(op, args, &attributes).unwrap_or_else(|| {
            let types = args.iter().map(|var| &var.ty).join(", ");
            panic!("{op} {attributes} does not take {types}")
        });
        self.emit_one(op, args, attributes, ty)
    }

    fn map(&mut self, op: &str, args: &[&Var]) -> Var {
        self.op(op, args, json!({}))
    }

    /// A body with parameters of these types, and the types of its results.
    fn body(
        &mut self,
        setting: Setting,
        params: &[ArrayType],
        build: impl FnOnce(&mut Self, &[Var]) -> Vec<Var>,
    ) -> (Json, Vec<ArrayType>) {
        let outer = self.setting;
        let around = std::mem::take(&mut self.nodes);
        let scope = self.visible.len();
        self.setting = Setting {
            depth: outer.depth + 1,
            ..setting
        };
        let params = params.iter().map(|ty| self.declare(ty)).collect_vec();
        self.visible.extend_from_slice(&params);
        let results = build(self, &params);
        self.setting = outer;
        self.visible.truncate(scope);
        let nodes = std::mem::replace(&mut self.nodes, around);
        let body = json!({"params": names(&params), "nodes": nodes, "results": names(&results)});
        (body, types(&results))
    }

    /// Applies `count` random ops, each to the result of the one before.
    fn chain(&mut self, x: &Var, count: usize) -> Var {
        (0..count).fold(x.clone(), |x, _| {
            let nests = if self.setting.depth < MAX_DEPTH {
                nested::RULES
            } else {
                &[]
            };
            let families = [
                elementwise::RULES,
                movement::RULES,
                folds::RULES,
                sorts::RULES,
                strided::RULES,
                components::RULES,
                nests,
                sweeps::RULES,
            ];
            let sweeping = usize::from(self.setting.depth < 2);
            // Their tables of indices are written out.
            let tables = if self.is_vast { 0 } else { 2 };
            let nesting = 3 - self.setting.depth.min(2);
            let weights = [6, 6, 4, 1, 2, tables, nesting, sweeping];
            let menu = izip!(families, weights)
                .flat_map(|(rules, weight)| vec![rules; weight])
                .collect_vec();
            let result = (0..20).find_map(|_| {
                let rules = self.pick(&menu);
                self.rng.choice(rules)?(self, &x)
            });
            result.unwrap_or(x)
        })
    }

    /// A few ops on an array that is large enough for reductions in parts, long scans and library
    /// calls.
    fn large(&mut self) -> Var {
        let shapes: [&[i64]; 7] = [
            &[70_001],
            &[2, 34_000],
            &[9000, 3],
            &[130, 530],
            &[64, 48],
            &[45, 67],
            &[3, 40, 36],
        ];
        let shape: Shape = self.pick(&shapes).into();
        let ty = ArrayType::new(self.number_dtype(), &shape);
        self.largest = ty.len();
        // No bodies: they would be too slow to interpret.
        self.setting.depth = MAX_DEPTH;
        let x = self.input(&ty);
        let count = self.rng.usize(..2);
        let x = self.chain(&x, count);
        let rules: &[Rule] = if ty.len() < 5000 {
            &[folds::matmul]
        } else {
            &[
                folds::reduce,
                folds::reduce,
                folds::cumsum,
                folds::arg_extreme,
                sorts::argsort,
            ]
        };
        let x = self.pick(rules)(self, &x).unwrap_or(x);
        self.chain(&x, 1)
    }
}

fn names<'a>(vars: impl IntoIterator<Item = &'a Var>) -> Json {
    vars.into_iter().map(|var| var.name.clone()).collect()
}

fn types(vars: &[Var]) -> Vec<ArrayType> {
    vars.iter().map(|var| var.ty.clone()).collect()
}
