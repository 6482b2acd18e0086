//! Fourier transforms of the trailing dimensions.

use irc_ir::routine::FftKind;
use irc_ir::{Result, Value, bail, ensure};
use itertools::Itertools;

use super::Site;

pub fn fft(site: &Site) -> Result<Value> {
    let [x] = site.operands()?;
    let operand = site.b.ty(x);
    let result = site.declared()?;
    let lengths = site.attributes.require("fft_length")?.integers()?;
    let Some(&length) = lengths.last() else {
        bail!("needs a length")
    };
    let (kind, measured) = match site.attributes.case("fft_type")? {
        "FFT" => (FftKind::Forward, &operand),
        "IFFT" => (FftKind::Inverse, &operand),
        "RFFT" => (FftKind::RealForward, &operand),
        "IRFFT" => (FftKind::RealInverse { length }, result),
        other => bail!("{other} is not a type of FFT"),
    };
    ensure!(
        measured.shape.ends_with(&lengths) && operand.ndim() == result.ndim(),
        "the lengths {lengths:?} are not the last extents of {measured}"
    );
    if lengths.contains(&0) {
        return site.b.zeros(result);
    }
    let dims = (operand.ndim() - lengths.len()..operand.ndim()).collect_vec();
    site.b.fft(kind, x, &dims)
}
