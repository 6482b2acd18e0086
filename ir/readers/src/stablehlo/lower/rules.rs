//! The one list of supported ops.

use super::expr::Expr;
use super::{
    Site, batch_norm, collective, complex, contraction, control, convolution, custom_call,
    elementwise, indexed, linalg, manual, movement, random, reduction, sharding, sort, special,
};
use crate::stablehlo::text::{Operation, token_type};
use irc_ir::{Result, ScalarOp, Value};

/// How an op becomes primitives.
#[derive(Clone, Copy)]
pub enum Rule {
    /// One scalar op.
    Map(ScalarOp),
    /// A formula in one float.
    Formula(fn(Expr) -> Expr),
    /// A formula in one float, and another in one complex number.
    Analytic(fn(Expr) -> Expr, fn(Expr) -> Expr),
    /// A formula in two floats.
    Formula2(for<'a> fn(Expr<'a>, Expr<'a>) -> Expr<'a>),
    /// One result, at a cost that the sizes of the operands and the result bound.
    Light(fn(&Site) -> Result<Value>),
    One(fn(&Site) -> Result<Value>),
    Many(fn(&Site) -> Result<Vec<Value>>),
}

impl Rule {
    /// Whether it may be run at once on small constants.
    pub fn folds(self) -> bool {
        matches!(self, Rule::Map(_) | Rule::Light(_))
    }

    pub fn apply(self, site: &Site) -> Result<Vec<Value>> {
        Ok(vec![match self {
            Rule::Map(op) => elementwise::map(site, op)?,
            Rule::Analytic(_, formula)
                if let [z] = *site.args
                    && site.b.ty(z).dtype.is_complex() =>
            {
                formula(Expr::new(site.b, z)).value()
            }
            Rule::Formula(formula) | Rule::Analytic(formula, _) => {
                Expr::apply(site.b, site.operands()?, |[x]| formula(x))?
            }
            Rule::Formula2(formula) => {
                Expr::apply(site.b, site.operands()?, |[x, y]| formula(x, y))?
            }
            Rule::Light(rule) | Rule::One(rule) => rule(site)?,
            Rule::Many(rule) => return rule(site),
        }])
    }
}

pub fn find(op: &Operation) -> Option<Rule> {
    match op.name.split_once('.')? {
        ("stablehlo", "custom_call") => custom_call::find(op.target()?),
        ("stablehlo", name) => scalar_op(name).map(Rule::Map).or_else(|| stablehlo(name)),
        ("chlo", name) => chlo(name),
        ("sdy", name) => shardy(name),
        ("func", "call") => Some(Rule::Many(control::call)),
        _ => None,
    }
}

fn scalar_op(name: &str) -> Option<ScalarOp> {
    use ScalarOp::*;
    Some(match name {
        "abs" => Abs,
        "add" => Add,
        "and" => And,
        "atan2" => Atan2,
        "cbrt" => Cbrt,
        "ceil" => Ceil,
        "complex" => Complex,
        "cosine" => Cos,
        "count_leading_zeros" => Clz,
        "divide" => Div,
        "exponential" => Exp,
        "exponential_minus_one" => Expm1,
        "floor" => Floor,
        "is_finite" => IsFinite,
        "log" => Log,
        "log_plus_one" => Log1p,
        "maximum" => Max,
        "minimum" => Min,
        "multiply" => Mul,
        "negate" => Neg,
        "not" => Not,
        "or" => Or,
        "popcnt" => Popcount,
        "power" => Pow,
        "remainder" => Rem,
        "round_nearest_even" => Round,
        "rsqrt" => Rsqrt,
        "select" => Select,
        "shift_left" => Shl,
        "sign" => Sign,
        "sine" => Sin,
        "sqrt" => Sqrt,
        "subtract" => Sub,
        "tan" => Tan,
        "tanh" => Tanh,
        "xor" => Xor,
        _ => return None,
    })
}

fn stablehlo(name: &str) -> Option<Rule> {
    use Rule::*;
    Some(match name {
        "logistic" => Analytic(special::logistic, complex::logistic),
        "round_nearest_afz" => Formula(special::round_away_from_zero),
        "bitcast_convert" => Light(elementwise::bitcast),
        "clamp" => Light(elementwise::clamp),
        "compare" => Light(elementwise::compare),
        "imag" => Light(|site| site.b.imag(site.operands::<1>()?[0])),
        "real" => Light(|site| site.b.real(site.operands::<1>()?[0])),
        "convert" => Light(elementwise::convert),
        "fma" => One(elementwise::fused_multiply_add),
        "reduce_precision" => One(elementwise::reduce_precision),
        "shift_right_arithmetic" => Light(elementwise::shift_right_arithmetic),
        "shift_right_logical" => Light(elementwise::shift_right_logical),

        "broadcast_in_dim" => Light(movement::broadcast_in_dim),
        "concatenate" => Light(movement::concatenate),
        "constant" => One(movement::constant),
        "get_dimension_size" => One(movement::dimension_size),
        "iota" => One(movement::iota),
        "pad" => One(movement::pad),
        "reshape" => Light(movement::reshape),
        "reverse" => Light(movement::reverse),
        "slice" => Light(movement::slice),
        "transpose" => Light(movement::transpose),

        "dynamic_slice" => Light(indexed::dynamic_slice),
        "dynamic_update_slice" => One(indexed::dynamic_update_slice),
        "gather" => One(indexed::gather),
        "scatter" => Many(indexed::scatter),

        "convolution" => One(convolution::convolution),
        "dot" => One(contraction::dot),
        "dot_general" => One(contraction::dot_general),
        "fft" => One(super::fft::fft),
        "reduce" => Many(reduction::reduce),
        "reduce_window" => Many(reduction::reduce_window),
        "select_and_scatter" => One(reduction::select_and_scatter),
        "sort" => Many(sort::sort),

        "cholesky" => One(linalg::cholesky),
        "triangular_solve" => One(linalg::triangular_solve),

        "batch_norm_grad" => Many(batch_norm::gradient),
        "batch_norm_inference" => One(batch_norm::inference),
        "batch_norm_training" => Many(batch_norm::training),
        "rng_bit_generator" => Many(random::bit_generator),

        "after_all" | "create_token" => One(|site| site.b.zeros(&token_type())),
        "case" => Many(control::case),
        "composite" => Many(control::composite),
        "if" => Many(control::branch),
        "optimization_barrier" => Many(optimization_barrier),
        "while" => Many(control::while_loop),

        "all_gather" => Many(collective::all_gather),
        "all_reduce" => Many(collective::all_reduce),
        "all_to_all" => Many(collective::all_to_all),
        "collective_broadcast" => One(collective::collective_broadcast),
        "collective_permute" => One(collective::collective_permute),
        "partition_id" => One(manual::partition_id),
        "reduce_scatter" => One(collective::reduce_scatter),
        _ => return None,
    })
}

pub fn chlo(name: &str) -> Option<Rule> {
    use Rule::*;
    Some(match name {
        "acos" => Analytic(special::acos, complex::acos),
        "acosh" => Analytic(special::acosh, complex::acosh),
        "asin" => Analytic(special::asin, complex::asin),
        "asinh" => Analytic(special::asinh, complex::asinh),
        "atan" => Analytic(special::atan, complex::atan),
        "atanh" => Analytic(special::atanh, complex::atanh),
        "bessel_i1e" => Formula(special::bessel_i1e),
        "conj" => Light(|site| site.b.conj(site.operands::<1>()?[0])),
        "constant" => One(movement::constant),
        "cosh" => Analytic(special::cosh, complex::cosh),
        "digamma" => Formula(special::digamma),
        "erf" => Map(ScalarOp::Erf),
        "erf_inv" => One(|site| site.b.erfinv(site.operands::<1>()?[0])),
        "erfc" => Formula(special::erfc),
        "is_inf" => Formula(|x| x.abs().equals(f64::INFINITY)),
        "is_neg_inf" => Formula(|x| x.equals(f64::NEG_INFINITY)),
        "is_pos_inf" => Formula(|x| x.equals(f64::INFINITY)),
        "lgamma" => Formula(special::lgamma),
        "mulhi" => Light(elementwise::multiply_high),
        "next_after" => One(elementwise::next_after),
        "polygamma" => Formula2(special::polygamma),
        "sinh" => Analytic(special::sinh, complex::sinh),
        "square" => Light(|site| site.operands().and_then(|[x]| site.b.mul(x, x))),
        "tan" => Map(ScalarOp::Tan),
        "top_k" => Many(sort::top_k),
        "zeta" => Formula2(special::zeta),
        _ => return None,
    })
}

fn shardy(name: &str) -> Option<Rule> {
    Some(match name {
        "constant" => Rule::One(movement::constant),
        "manual_computation" => Rule::Many(manual::computation),
        "propagation_barrier" => Rule::Many(identity),
        "reshard" | "sharding_constraint" => Rule::One(sharding::constraint),
        "sharding_group" => Rule::Many(|_| Ok(Vec::new())),
        _ => return None,
    })
}

/// Only a float has a rounding to protect.
fn optimization_barrier(site: &Site) -> Result<Vec<Value>> {
    let protect = |&x: &Value| {
        if site.b.ty(x).dtype.is_inexact() {
            site.b.map(ScalarOp::Barrier, &[x])
        } else {
            Ok(x)
        }
    };
    site.args.iter().map(protect).collect()
}

/// For ops that only steer another compiler's optimisations.
pub fn identity(site: &Site) -> Result<Vec<Value>> {
    Ok(site.args.to_vec())
}
