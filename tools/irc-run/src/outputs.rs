//! What becomes of a program's outputs: a line each, and a file each.

use std::fs;
use std::path::{Path, PathBuf};

use irc_ir::{DType, Error, Result, Scalar};
use irc_runtime::comm::gather;
use irc_runtime::text;
use irc_runtime::{DeviceArray, PartialFile, file_error};
use serde::{Deserialize, Serialize};

use crate::Job;

/// File systems allow 255 bytes, extension included.
const MAX_NAME_BYTES: usize = 251;

/// The file for the output `name`. The name comes from the program, which must not choose where its
/// files go.
pub fn path(folder: &Path, name: &str, extension: &str) -> Result<PathBuf> {
    if matches!(name, "" | "." | "..") || name.contains(|c: char| c == '/' || c.is_control()) {
        return Err(
            Error::new(format!("the output name {name:?} is not a plain file name"))
                .with_help("rename the output in the program"),
        );
    }
    if name.len() > MAX_NAME_BYTES {
        return Err(Error::unsupported(format!(
            "the output name {name:?} is past the limit of {MAX_NAME_BYTES} bytes"
        )));
    }
    Ok(folder.join(format!("{name}.{extension}")))
}

/// Makes the file's folder, and finds out before a long run whether the file can be written after
/// it.
pub fn prepare(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new(""));
    fs::create_dir_all(folder).map_err(file_error("make the directory", folder))?;
    PartialFile::create(path).map(drop)
}

/// `u: f64[8, 8] from 0.0 to 1.5`, or a scalar's value. Collective.
pub fn summary(job: &Job, name: &str, array: &DeviceArray) -> Result<String> {
    let ty = array.ty();
    let mut mine = Range::default();
    let scanned = array.own_region().map_or(Ok(()), |region| {
        array.visit(&region, |_, bytes| {
            mine = mine.join(Range::of(ty.dtype, bytes));
            Ok(())
        })
    });
    job.agree(scanned)?;
    let Range { ends, nans } = gather(job.world(), mine)
        .into_iter()
        .fold(Range::default(), Range::join);
    let values = match ends {
        _ if ty.dtype.is_complex() && ty.ndim() == 0 => format!("= {}", only_element(job, array)?),
        None if nans == 0 => "is empty".to_owned(),
        None => "= nan".to_owned(),
        Some((least, greatest)) if nans > 0 => {
            format!(
                "from {least} to {greatest}, with {}",
                text::count(nans, "NaN")
            )
        }
        Some((least, greatest)) if least == greatest => format!("= {least}"),
        Some((least, greatest)) => format!("from {least} to {greatest}"),
    };
    let is_magnitude = ty.dtype.is_complex() && ty.ndim() > 0 && ends.is_some();
    let measure = if is_magnitude { "in magnitude " } else { "" };
    Ok(format!("{}: {ty} {measure}{values}", text::name(name)))
}

/// Every device holds a scalar. Collective.
fn only_element(job: &Job, scalar: &DeviceArray) -> Result<Scalar> {
    let ty = scalar.ty();
    let mut bytes = vec![0; ty.dtype.size()];
    job.agree(scalar.read(scalar.runtime().ranks()[0], &ty.bounds(), &mut bytes))?;
    Ok(Scalar::from_le_bytes(ty.dtype, &bytes))
}

/// What stands for an element on a scale: its magnitude if it is complex, or else itself.
pub fn level(element: Scalar) -> f64 {
    if element.dtype().is_complex() {
        element.to_c128().norm()
    } else {
        element.to_f64()
    }
}

/// The elements in little-endian `bytes`.
pub fn elements(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = Scalar> {
    bytes
        .chunks_exact(dtype.size())
        .map(move |element| Scalar::from_le_bytes(dtype, element))
}

fn words<const N: usize>(bytes: &[u8]) -> impl Iterator<Item = [u8; N]> + Clone {
    bytes.as_chunks().0.iter().copied()
}

/// The least and the greatest of some values, apart from NaNs.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Range {
    ends: Option<(Scalar, Scalar)>,
    nans: usize,
}

impl Range {
    fn of(dtype: DType, bytes: &[u8]) -> Self {
        // An output can be most of a machine's memory, so there is a loop for each width.
        match dtype {
            DType::F64 => Self::of_floats(dtype, words(bytes).map(f64::from_le_bytes)),
            DType::F32 => {
                Self::of_floats(dtype, words(bytes).map(f32::from_le_bytes).map(f64::from))
            }
            DType::F16 | DType::BF16 => {
                Self::of_floats(dtype, elements(dtype, bytes).map(Scalar::to_f64))
            }
            DType::C64 | DType::C128 => {
                Self::of_floats(dtype.real(), elements(dtype, bytes).map(level))
            }
            DType::Bool | DType::U8 => {
                Self::of_integers(dtype, words(bytes).map(u8::from_le_bytes))
            }
            DType::U16 => Self::of_integers(dtype, words(bytes).map(u16::from_le_bytes)),
            DType::U32 => Self::of_integers(dtype, words(bytes).map(u32::from_le_bytes)),
            DType::U64 => Self::of_integers(dtype, words(bytes).map(u64::from_le_bytes)),
            DType::I8 => Self::of_integers(dtype, words(bytes).map(i8::from_le_bytes)),
            DType::I16 => Self::of_integers(dtype, words(bytes).map(i16::from_le_bytes)),
            DType::I32 => Self::of_integers(dtype, words(bytes).map(i32::from_le_bytes)),
            DType::I64 => Self::of_integers(dtype, words(bytes).map(i64::from_le_bytes)),
        }
    }

    fn of_integers<T: Ord + Into<i128>>(
        dtype: DType,
        values: impl Iterator<Item = T> + Clone,
    ) -> Self {
        let scalar = |value: T| Scalar::from_int(dtype, value.into());
        let least = values.clone().min().map(scalar);
        let greatest = values.max().map(scalar);
        Self {
            ends: least.zip(greatest),
            nans: 0,
        }
    }

    fn of_floats(dtype: DType, values: impl Iterator<Item = f64>) -> Self {
        let mut least = f64::INFINITY;
        let mut greatest = f64::NEG_INFINITY;
        let mut nans = 0;
        for x in values {
            least = if x < least { x } else { least };
            greatest = if x > greatest { x } else { greatest };
            nans += usize::from(x.is_nan());
        }
        let ends = (
            Scalar::from_f64(dtype, least),
            Scalar::from_f64(dtype, greatest),
        );
        Self {
            ends: (least <= greatest).then_some(ends),
            nans,
        }
    }

    fn join(self, other: Self) -> Self {
        let less = |a: Scalar, b: Scalar| {
            if a.dtype().is_float() {
                a.to_f64() < b.to_f64()
            } else {
                a.to_int() < b.to_int()
            }
        };
        let ends = self.ends.into_iter().chain(other.ends).reduce(|a, b| {
            (
                if less(b.0, a.0) { b.0 } else { a.0 },
                if less(a.1, b.1) { b.1 } else { a.1 },
            )
        });
        Self {
            ends,
            nans: self.nans + other.nans,
        }
    }
}
