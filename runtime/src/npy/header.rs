//! The start of an `.npy` file: a Python dict that gives the dtype, the order and the shape.

use std::io::Read;

use irc_ir::{ArrayType, DType, Error, Result, Shape, bail, ensure};
use itertools::Itertools;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy itself refuses headers past 10,000 bytes.
const MAX_HEADER_BYTES: usize = 1 << 20;

#[derive(Debug, PartialEq)]
pub(super) struct Header {
    pub ty: ArrayType,
    pub big_endian: bool,
    pub fortran_order: bool,
    /// The bytes before the data.
    pub len: u64,
}

/// NumPy has no `bf16`. JAX saves one as two raw bytes, and so does irc.
fn type_code(dtype: DType) -> String {
    let kind = match dtype {
        DType::Bool => 'b',
        DType::BF16 => 'V',
        _ if dtype.is_complex() => 'c',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    format!("{kind}{}", dtype.size())
}

/// What precedes the row-major, little-endian elements of an array in its file.
pub fn encode_header(ty: &ArrayType) -> Vec<u8> {
    let order = if ty.dtype.size() == 1 { '|' } else { '<' };
    let code = type_code(ty.dtype);
    let extents = ty.shape.iter().join(", ");
    let comma = if ty.ndim() == 1 { "," } else { "" };
    let dict = format!(
        "{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({extents}{comma}), }}"
    );
    let preamble = MAGIC.len() + 4;
    let length = (preamble + dict.len() + 1).next_multiple_of(64) - preamble;
    let text = format!("{dict:width$}\n", width = length - 1);
    [
        MAGIC,
        &[1, 0],
        &(length as u16).to_le_bytes(),
        text.as_bytes(),
    ]
    .concat()
}

impl Header {
    pub fn read(stream: &mut dyn Read) -> Result<Self> {
        let mut take = |count: usize| {
            let mut bytes = Vec::new();
            stream
                .take(count as u64)
                .read_to_end(&mut bytes)
                .map_err(|cause| crate::partial_file::io_error(&cause))?;
            ensure!(bytes.len() == count, "the file ends within its header");
            Ok(bytes)
        };
        if !take(MAGIC.len()).is_ok_and(|start| start == MAGIC) {
            return Err(
                Error::new("not an .npy or .npz file").with_help("save the array with numpy.save")
            );
        }
        let length_bytes = match take(2)?[..] {
            [1, 0] => take(2)?,
            [2 | 3, 0] => take(4)?,
            ref other => bail!(
                Unsupported: "version {} of the .npy format is not known",
                other.iter().join(".")
            ),
        };
        let length = length_bytes
            .iter()
            .rev()
            .fold(0, |length, &byte| length << 8 | usize::from(byte));
        ensure!(
            length <= MAX_HEADER_BYTES, Unsupported:
            "the header is past the limit of {MAX_HEADER_BYTES} bytes"
        );
        let len = (MAGIC.len() + 2 + length_bytes.len() + length) as u64;
        Dict {
            rest: &String::from_utf8_lossy(&take(length)?),
        }
        .header(len)
    }
}

/// A cursor in the header's text.
struct Dict<'a> {
    rest: &'a str,
}

impl<'a> Dict<'a> {
    fn header(mut self, len: u64) -> Result<Header> {
        let mut descr = None;
        let mut fortran_order = None;
        let mut shape = None;
        self.expect("{")?;
        self.until("}", |dict| {
            let key = dict.string()?;
            dict.expect(":")?;
            let repeated = match key {
                "descr" => descr.replace(dict.descr()?).is_some(),
                "fortran_order" => fortran_order.replace(dict.boolean()?).is_some(),
                "shape" => shape.replace(dict.shape()?).is_some(),
                _ => bail!("the header has an unknown key {key:?}"),
            };
            ensure!(!repeated, "the header gives {key:?} twice");
            Ok(())
        })?;
        let (Some((dtype, big_endian)), Some(fortran_order), Some(shape)) =
            (descr, fortran_order, shape)
        else {
            bail!("the header lacks one of \"descr\", \"fortran_order\" and \"shape\"");
        };
        let ty = ArrayType { dtype, shape };
        ty.check()?;
        Ok(Header {
            ty,
            big_endian,
            fortran_order,
            len,
        })
    }

    fn descr(&mut self) -> Result<(DType, bool)> {
        ensure!(!self.eat("["), Unsupported: "it holds records, not plain numbers");
        let descr = self.string()?;
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let Some(dtype) = DType::ALL
            .into_iter()
            .find(|&dtype| type_code(dtype) == code)
        else {
            let contents = match code.chars().next() {
                Some('O') => "pickled Python objects",
                Some('f' | 'c') => "numbers of extended precision",
                Some('U' | 'S') => "strings",
                Some('M' | 'm') => "dates or times",
                _ => "an unknown type",
            };
            return Err(Error::unsupported(format!(
                "it holds {contents} ({descr:?}), which irc cannot read"
            ))
            .with_help(
                "convert the array to a float, complex, integer or boolean dtype with `astype`",
            ));
        };
        Ok((dtype, descr.starts_with('>')))
    }

    fn shape(&mut self) -> Result<Shape> {
        let mut shape = Shape::new();
        self.expect("(")?;
        self.until(")", |dict| {
            let rest = dict.rest.trim_start();
            let digits = rest
                .find(|c: char| !c.is_ascii_digit())
                .unwrap_or(rest.len());
            shape.push(
                rest[..digits]
                    .parse()
                    .map_err(|_| dict.malformed("an extent"))?,
            );
            dict.rest = &rest[digits..];
            // Python 2 marked its long integers.
            dict.eat("L");
            Ok(())
        })?;
        Ok(shape)
    }

    fn boolean(&mut self) -> Result<bool> {
        if self.eat("True") {
            Ok(true)
        } else {
            self.expect("False").map(|()| false)
        }
    }

    fn string(&mut self) -> Result<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.eat(quote));
        let (text, rest) = quote
            .and_then(|quote| self.rest.split_once(quote))
            .ok_or_else(|| self.malformed("a string"))?;
        self.rest = rest;
        Ok(text)
    }

    /// Reads items between commas, the last comma being optional.
    fn until(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") {
                return self.expect(close);
            }
        }
        Ok(())
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest
            .trim_start()
            .strip_prefix(token)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(self.malformed(token))
        }
    }

    fn malformed(&self, wanted: &str) -> Error {
        let found: String = self.rest.trim().chars().take(20).collect();
        Error::new(format!(
            "the header is malformed: expected {wanted} at {found:?}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Header> {
        Dict { rest: text }.header(0)
    }

    #[test]
    fn every_dtype_and_shape_is_read_back() {
        for (dtype, shape) in
            DType::ALL
                .into_iter()
                .cartesian_product([&[][..], &[3], &[2, 0, 5], &[1; 32]])
        {
            let ty = ArrayType::new(dtype, shape);
            let bytes = encode_header(&ArrayType::new(dtype, shape));
            let header = Header::read(&mut &bytes[..]).unwrap();
            assert_eq!(
                header,
                Header {
                    ty,
                    big_endian: false,
                    fortran_order: false,
                    len: bytes.len() as u64
                }
            );
            assert_eq!(bytes.len() % 64, 0);
        }
    }

    #[test]
    fn other_writers_spellings_are_read() {
        let header =
            parse("{ \"shape\":(5L,7L,),\n\"fortran_order\" : True,\"descr\":\">i2\"}").unwrap();
        assert_eq!(
            header,
            Header {
                ty: ArrayType::new(DType::I16, &[5, 7]),
                big_endian: true,
                fortran_order: true,
                len: 0
            }
        );
    }

    #[test]
    fn wrong_headers_name_their_fault() {
        for (text, fault) in [
            (
                "{'descr': '|O', 'fortran_order': False, 'shape': ()}",
                "pickled",
            ),
            (
                "{'descr': [('a', '<f8')], 'fortran_order': False, 'shape': ()}",
                "records",
            ),
            (
                "{'descr': '<f8', 'fortran_order': False, 'shape': (-1,)}",
                "an extent",
            ),
            (
                "{'descr': '<f8', 'fortran_order': False, 'shape': (4294967296, 4294967296)}",
                "limit",
            ),
            ("{'descr': '<f8', 'shape': ()}", "lacks"),
            ("{'shape': (), 'shape': ()}", "twice"),
        ] {
            assert!(parse(text).unwrap_err().message().contains(fault), "{text}");
        }
    }
}
