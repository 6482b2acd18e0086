//! `cholesky`, `triangular_solve`, and the LAPACK routines that JAX calls on a CPU.
//!
//! A custom call's layouts say how its own implementation wants matrices stored, and change no
//! value. Where LAPACK gives back an operand that it has used as scratch, these give it unchanged.

use irc_ir::routine::{Problem, Triangle, Vectors};
use irc_ir::{ArrayType, Builder, DType, Error, Result, ScalarOp, Value, bail, ensure};

use super::Site;
use super::rules::Rule;

/// The rule for a target such as `lapack_sgetrf_ffi`. The operands' types say what its letter does.
pub fn lapack(target: &str) -> Option<Rule> {
    let typed = target.strip_prefix("lapack_")?.strip_suffix("_ffi")?;
    Some(match typed.strip_prefix(['s', 'd', 'c', 'z'])? {
        "gehrd" => Rule::Many(gehrd),
        "geqp3" => Rule::Many(|site| site.b.linalg(Problem::PivotedHouseholder, site.args)),
        "geqrf" => Rule::Many(|site| site.b.linalg(Problem::Householder, site.args)),
        "gesdd" | "gesvd" => Rule::Many(gesdd),
        "getrf" => Rule::Many(getrf),
        "gtsv" => Rule::Many(gtsv),
        "orgqr" | "ungqr" => Rule::One(orgqr),
        "ormqr" | "unmqr" => Rule::One(ormqr),
        "potrf" => Rule::Many(potrf),
        "syevd" | "heevd" => Rule::Many(syevd),
        "sytrd" | "hetrd" => Rule::Many(sytrd),
        "trsm" => Rule::One(trsm),
        _ => return None,
    })
}

pub fn cholesky(site: &Site) -> Result<Value> {
    let [a] = site.operands()?;
    Ok(cholesky_of(site.b, a, site.attributes.is_true("lower"))?[0])
}

/// The transpose of an upper factor is the lower factor of the transpose.
fn cholesky_of(b: &Builder, a: Value, lower: bool) -> Result<Vec<Value>> {
    let oriented = |x| {
        if lower {
            Ok(x)
        } else {
            b.transpose_matrices(x)
        }
    };
    let mut results = b.linalg(Problem::Cholesky, &[oriented(a)?])?;
    results[0] = oriented(results[0])?;
    Ok(results)
}

pub fn triangular_solve(site: &Site) -> Result<Value> {
    let (transpose, conjugate) = match site.attributes.case("transpose_a")? {
        "NO_TRANSPOSE" => (false, false),
        "TRANSPOSE" => (true, false),
        "ADJOINT" => (true, true),
        other => bail!("transpose_a cannot be {other}"),
    };
    let triangle = Triangle {
        left: site.attributes.is_true("left_side"),
        lower: site.attributes.is_true("lower"),
        unit: site.attributes.is_true("unit_diagonal"),
        transpose,
        conjugate,
    };
    only_result(site, Problem::TriangularSolve(triangle))
}

fn potrf(site: &Site) -> Result<Vec<Value>> {
    let b = site.b;
    let [a] = site.operands()?;
    let lower = is_lower(site)?;
    let mut results = cholesky_of(b, a, lower)?;
    let comparison = if lower { ScalarOp::Ge } else { ScalarOp::Le };
    results[0] = b.select(b.compare_row_with_column(comparison, a)?, results[0], a)?;
    Ok(results)
}

fn getrf(site: &Site) -> Result<Vec<Value>> {
    let b = site.b;
    let results = b.linalg(Problem::Lu, site.args)?;
    let pivots = b.add(results[1], b.number(results[1], 1.0)?)?;
    Ok(vec![results[0], pivots, results[3]])
}

fn trsm(site: &Site) -> Result<Value> {
    let form = letter(site, "trans_x", "NTC")?;
    let triangle = Triangle {
        left: letter(site, "side", "LR")? == 'L',
        lower: is_lower(site)?,
        transpose: form != 'N',
        conjugate: form == 'C',
        unit: letter(site, "diag", "NU")? == 'U',
    };
    let b = site.b;
    // Older versions of JAX pass a factor for the right-hand side.
    let args = match *site.args {
        [a, rhs, factor] => vec![a, b.mul(factor, rhs)?],
        _ => site.args.to_vec(),
    };
    Ok(b.linalg(Problem::TriangularSolve(triangle), &args)?[0])
}

fn gtsv(site: &Site) -> Result<Vec<Value>> {
    let problem = Problem::TridiagonalSolve { adjoint: false };
    let results = site.b.linalg(problem, site.args)?;
    Ok([&site.args[..3], &results].concat())
}

/// The first columns of the product of the reflectors.
fn orgqr(site: &Site) -> Result<Value> {
    let b = site.b;
    let [reflectors, tau] = site.operands()?;
    let ty = b.ty(reflectors);
    let diagonal = b.compare_row_with_column(ScalarOp::Eq, reflectors)?;
    let identity = b.broadcast(b.cast(diagonal, ty.dtype)?, &ty.shape)?;
    let problem = Problem::Reflect {
        left: true,
        adjoint: false,
    };
    Ok(b.linalg(problem, &[reflectors, tau, identity])?[0])
}

fn ormqr(site: &Site) -> Result<Value> {
    let problem = Problem::Reflect {
        left: site.attributes.is_true("left"),
        adjoint: site.attributes.is_true("transpose"),
    };
    only_result(site, problem)
}

fn syevd(site: &Site) -> Result<Vec<Value>> {
    let b = site.b;
    let [mut a] = site.operands()?;
    if !is_lower(site)? {
        a = b.transpose_matrices(a)?;
        if b.ty(a).dtype.is_complex() {
            a = b.conj(a)?;
        }
    }
    let mut results = b.linalg(Problem::Eigh, &[a])?;
    results.swap(0, 1);
    Ok(results)
}

fn gesdd(site: &Site) -> Result<Vec<Value>> {
    let vectors = match letter(site, "mode", "ASN")? {
        'A' => Vectors::Full,
        'S' => Vectors::Thin,
        _ => Vectors::None,
    };
    let mut results = site.b.linalg(Problem::Svd(vectors), site.args)?;
    results.insert(0, site.args[0]);
    if vectors == Vectors::None {
        // They are declared all the same, with any shape.
        for (result, ty) in results.iter_mut().zip(&site.op.types).skip(2).take(2) {
            *result = site.b.zeros(ty)?;
        }
    }
    Ok(results)
}

fn gehrd(site: &Site) -> Result<Vec<Value>> {
    let mut results = site.b.linalg(Problem::Hessenberg, site.args)?;
    let rows = site.b.shape(results[0])[site.b.row_dim(results[0])?];
    let range = (site.attributes.int("low")?, site.attributes.int("high")?);
    ensure!(range == (1, rows), Unsupported: "only the whole of a matrix can be reduced");
    results.push(success(site.b, results[0])?);
    Ok(results)
}

/// The reduction of an upper triangle is the mirror image of that of a lower one.
fn sytrd(site: &Site) -> Result<Vec<Value>> {
    let b = site.b;
    let [a] = site.operands()?;
    let lower = is_lower(site)?;
    let rows = b.row_dim(a)?;
    let oriented = |x| match lower {
        true => Ok(x),
        false => b.reverse(x, &[rows, rows + 1]),
    };
    let results = b.linalg(Problem::Tridiagonalize, &[oriented(a)?])?;
    let results = results.into_iter().map(oriented);
    results.chain([success(b, a)]).collect()
}

fn only_result(site: &Site, problem: Problem) -> Result<Value> {
    Ok(site.b.linalg(problem, site.args)?[0])
}

/// The `info` of a routine that cannot fail, for each matrix of `a`.
fn success(b: &Builder, a: Value) -> Result<Value> {
    b.zeros(&ArrayType::new(DType::I32, &b.shape(a)[..b.row_dim(a)?]))
}

fn is_lower(site: &Site) -> Result<bool> {
    Ok(letter(site, "uplo", "LU")? == 'L')
}

/// An option of LAPACK's, which is written as the code of a letter.
fn letter(site: &Site, name: &str, choices: &str) -> Result<char> {
    let code = site.attributes.int(name)?;
    let letter = choices.chars().find(|&letter| letter as i64 == code);
    letter.ok_or_else(|| Error::new(format!("{name} is {code}, the code of none of {choices}")))
}
