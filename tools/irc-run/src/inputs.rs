//! Gives a program's inputs their values, from files and numbers.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueHint};
use irc_ir::schedule::ArrayDecl;
use irc_ir::{Error, HostArray, Result, Scalar, bail, ensure, unknown};
use irc_readers::program::Literal;
use irc_runtime::{DeviceArray, Runtime, npy};
use irc_storage::zarr;
use itertools::{Itertools, izip};

use crate::Job;

#[derive(Args, Clone, Debug)]
pub struct InputArgs {
    /// NAME=FILE.npy, NAME=FILE.npz or NAME=PATH.zarr for its member NAME, or NAME=NUMBER to fill
    /// the shape; a bare FILE.npz or PATH.zarr gives all the rest
    #[arg(short, long = "input", value_name = "NAME=VALUE", value_hint = ValueHint::FilePath)]
    inputs: Vec<PathBuf>,
    /// Convert inputs to their declared dtypes, even where that changes values
    #[arg(long)]
    cast: bool,
}

/// What the user gave for one input.
#[derive(Clone, Debug, PartialEq)]
pub enum Given {
    Number(Literal),
    File(PathBuf),
}

/// A value that is known to fit its input.
enum Checked {
    Number(Scalar),
    Npy(npy::Reader),
    Zarr(Box<zarr::Reader>),
}

impl Checked {
    fn zarr(&mut self) -> Option<&mut zarr::Reader> {
        match self {
            Self::Zarr(reader) => Some(reader),
            Self::Number(_) | Self::Npy(_) => None,
        }
    }
}

impl InputArgs {
    /// What was given for each of `names`, if anything.
    pub fn assign(&self, names: &[String]) -> Result<Vec<Option<Given>>> {
        let mut given = vec![None; names.len()];
        let mut unnamed = Vec::new();
        for argument in &self.inputs {
            let bytes = argument.as_os_str().as_bytes();
            // Both names and paths may hold an equals sign.
            let value_for = |name: &String| bytes.strip_prefix(name.as_bytes())?.strip_prefix(b"=");
            let named = names
                .iter()
                .enumerate()
                .filter_map(|(position, name)| Some((position, value_for(name)?)));
            if let Some((position, value)) = named.min_by_key(|(_, value)| value.len()) {
                let name = &names[position];
                ensure!(!value.is_empty(), "the input {name:?} is given no value");
                let earlier = given[position].replace(Given::parse(OsStr::from_bytes(value)));
                ensure!(earlier.is_none(), "the input {name:?} is given twice");
            } else if let Some((name, _)) = argument
                .to_string_lossy()
                .split_once('=')
                .filter(|_| !argument.exists())
            {
                return Err(unknown("input", name, names.iter().map(String::as_str)));
            } else {
                unnamed.push(argument);
            }
        }
        let rest = given
            .iter_mut()
            .filter(|value| value.is_none())
            .collect_vec();
        match unnamed[..] {
            [] => {}
            [file] if rest.len() == 1 || (rest.len() > 1 && has_members(file)) => {
                rest.into_iter()
                    .for_each(|value| *value = Some(Given::parse(file.as_os_str())));
            }
            [..] if names.is_empty() => bail!("the program has no inputs"),
            [.., file] => {
                return Err(Error::new(format!(
                    "it is not clear which input {} is",
                    file.display()
                ))
                .with_help(format!(
                    "write --input NAME={}; the inputs are {names:?}",
                    file.display()
                )));
            }
        }
        Ok(given)
    }

    /// Checks every value before it reads any. Collective.
    pub fn load(
        &self,
        job: &Job,
        runtime: &Runtime,
        (names, decls): (&[String], &[Arc<ArrayDecl>]),
        given: &[Given],
    ) -> Result<Vec<DeviceArray>> {
        let about = |name: &String| {
            let subject = format!("input {name:?}");
            |error: Error| error.context(subject)
        };
        let checked = izip!(names, decls, given)
            .map(|(name, decl, given)| self.check(name, decl, given).map_err(about(name)));
        let mut checked: Vec<_> = job.agree(checked.try_collect())?;
        let mut readers = checked.iter_mut().filter_map(Checked::zarr).collect_vec();
        zarr::Reader::settle(job, &mut readers);
        readers.iter().for_each(|it| it.warn_of_lost_chunks(job));
        let arrays = izip!(names, decls, checked)
            .map(|(name, decl, checked)| self.read(runtime, decl, checked).map_err(about(name)));
        job.agree(arrays.try_collect())
    }

    fn check(&self, name: &str, decl: &ArrayDecl, given: &Given) -> Result<Checked> {
        match given {
            Given::Number(number) => number.typed(decl.ty.dtype).map(Checked::Number),
            Given::File(path) if is_zarr(path) => {
                let reader = zarr::Reader::open(path, Some(name))?;
                reader.check(&decl.ty, self.cast)?;
                Ok(Checked::Zarr(Box::new(reader)))
            }
            Given::File(path) => {
                let reader = npy::Reader::open(path, name)?;
                reader
                    .check(&decl.ty, self.cast)
                    .map(|()| Checked::Npy(reader))
            }
        }
    }

    fn read(
        &self,
        runtime: &Runtime,
        decl: &Arc<ArrayDecl>,
        checked: Checked,
    ) -> Result<DeviceArray> {
        let mut array = runtime.allocate(decl.clone())?;
        match checked {
            Checked::Npy(reader) => reader.read_into(&mut array, self.cast)?,
            Checked::Zarr(reader) => reader.read_into(&mut array, self.cast)?,
            Checked::Number(number) => {
                let element = HostArray::from(number);
                array.fill(|_, bytes| {
                    bytes
                        .chunks_exact_mut(number.dtype().size())
                        .for_each(|to| to.copy_from_slice(element.bytes()));
                    Ok(())
                })?;
            }
        }
        Ok(array)
    }
}

impl Given {
    fn parse(value: &OsStr) -> Self {
        let number = value.to_str().and_then(|text| {
            let text = text.trim().to_lowercase().replace('−', "-");
            let float = || real(&text).map(Literal::Float);
            let int = || text.parse().ok().filter(|_| text != "-0").map(Literal::Int);
            text.parse()
                .ok()
                .map(Literal::Bool)
                .or_else(int)
                .or_else(float)
                .or_else(|| complex(&text))
        });
        // Not every shell expands a tilde after an equals sign.
        let in_home = || Some(std::env::home_dir()?.join(Path::new(value).strip_prefix("~").ok()?));
        number.map_or_else(
            || Self::File(in_home().unwrap_or_else(|| value.into())),
            Self::Number,
        )
    }
}

fn is_zarr(path: &Path) -> bool {
    zarr::is_node(path) || (path.is_dir() && path.extension() == Some("zarr".as_ref()))
}

fn has_members(path: &Path) -> bool {
    path.extension() == Some("npz".as_ref()) || is_zarr(path)
}

fn real(text: &str) -> Option<f64> {
    // Rust reads a number that is too large as infinity.
    let is_meant = |value: &f64| value.is_finite() || !text.contains(|c: char| c.is_ascii_digit());
    text.parse().ok().filter(is_meant)
}

/// `2j` or `1-2e-3j`, perhaps in brackets, as Python writes them. An `i` serves for the `j`.
fn complex(text: &str) -> Option<Literal> {
    let bracketed = text
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'));
    let parts = bracketed.unwrap_or(text).strip_suffix(['j', 'i'])?;
    let split_at = |(sign, _)| Some((real(&parts[..sign])?, real(&parts[sign..])?));
    let both = parts.match_indices(['+', '-']).find_map(split_at);
    let (re, im) = both.or_else(|| Some((0.0, real(parts)?)))?;
    Some(Literal::Complex { re, im })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assign(arguments: &[&str], names: &[&str]) -> Result<Vec<Option<Given>>> {
        let args = InputArgs {
            inputs: arguments.iter().map(PathBuf::from).collect(),
            cast: false,
        };
        args.assign(&names.iter().map(|&name| name.to_owned()).collect_vec())
    }

    fn file(path: &str) -> Option<Given> {
        Some(Given::File(path.into()))
    }

    #[test]
    fn numbers_are_told_from_files() {
        let number = |literal| Some(Given::Number(literal));
        for (text, wanted) in [
            (
                "18446744073709551615",
                number(Literal::Int(u64::MAX.into())),
            ),
            ("-1E-3", number(Literal::Float(-0.001))),
            ("-Inf", number(Literal::Float(f64::NEG_INFINITY))),
            ("True", number(Literal::Bool(true))),
            ("-2j", number(Literal::Complex { re: 0.0, im: -2.0 })),
            (
                "(1e+1-5e-1j)",
                number(Literal::Complex { re: 10.0, im: -0.5 }),
            ),
            ("phi", file("phi")),
            ("1e999", file("1e999")),
            ("1.npy", file("1.npy")),
            ("dt=0.1/u.npy", file("dt=0.1/u.npy")),
        ] {
            assert_eq!(
                assign(&[&format!("u={text}")], &["u"]).unwrap(),
                [wanted],
                "{text}"
            );
        }
    }

    #[test]
    fn an_unnamed_file_serves_only_where_that_is_unambiguous() {
        assert_eq!(
            assign(&["a.npy", "u=b.npy"], &["u", "v"]).unwrap(),
            [file("b.npy"), file("a.npy")]
        );
        assert_eq!(
            assign(&["all.npz"], &["u", "v"]).unwrap(),
            [file("all.npz"), file("all.npz")]
        );
        assert!(assign(&["a.npy"], &["u", "v"]).is_err());
        assert!(assign(&["a.npy"], &[]).is_err());
    }

    #[test]
    fn the_longest_name_wins() {
        assert_eq!(
            assign(&["a=b=c"], &["a", "a=b"]).unwrap(),
            [None, file("c")]
        );
    }
}
