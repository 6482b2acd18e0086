//! Tensor types and their literals. A literal never takes more memory than a few times its text.

use super::Cursor;
use irc_ir::{ArrayType, DType, HostArray, Result, Scalar, Shape};

/// The value of a `dense<…>` literal.
pub enum Dense {
    /// One element that fills a shape of any size.
    Splat(Scalar),
    Elements(HostArray),
}

/// What stands for a token. It holds nothing, since effects happen in the order of the text, and it
/// is what JAX passes for one.
pub fn token_type() -> ArrayType {
    ArrayType::new(DType::Bool, &[0])
}

impl Cursor<'_> {
    /// Reads any type. The inner error names one that is well formed but that irc does not have.
    pub(super) fn array_type(&mut self) -> Result<Result<ArrayType, String>> {
        if self.peek_word().is_empty() && !self.sees("!") {
            return Err(self.expected("a type"));
        }
        let text = self.term()?;
        if text.rest() == "!stablehlo.token" {
            return Ok(Ok(token_type()));
        }
        let Some(mut rest) = text
            .rest()
            .strip_prefix("tensor<")
            .and_then(|rest| rest.strip_suffix('>'))
        else {
            return Ok(Err(format!(
                "the type {}",
                text.rest().split('<').next().unwrap_or_default()
            )));
        };
        let mut shape = Shape::new();
        while let Some((extent, after)) = rest.split_once('x') {
            match extent.trim() {
                "?" | "*" => return Ok(Err("a dynamic shape".to_owned())),
                digits if digits.starts_with(|c: char| c.is_ascii_digit()) => {
                    shape.push(digits.parse().map_err(|_| {
                        text.unsupported("an extent is malformed or past the limit")
                    })?);
                }
                _ => break,
            }
            rest = after;
        }
        let element = rest.split(',').next().unwrap_or_default().trim();
        let Some(dtype) = dtype(element) else {
            let is_complex = element.starts_with("complex<");
            let family = element.split('<').next().filter(|_| !is_complex);
            let element = family.unwrap_or(element);
            return Ok(Err(format!("the element type {element}")));
        };
        let ty = ArrayType { dtype, shape };
        ty.check().map_err(|error| error.at(&text.loc()))?;
        Ok(Ok(ty))
    }

    /// Reads the number of an `f32` attribute.
    pub fn single_float(&mut self) -> Result<f64> {
        self.element(DType::F32).map(Scalar::to_f64)
    }

    /// Reads `dense<…>` as a value of `ty`.
    pub fn dense(&mut self, ty: &ArrayType) -> Result<Dense> {
        self.expect_word("dense")?;
        self.expect("<")?;
        let value = if self.sees("\"") {
            self.hexadecimal(ty)?
        } else if self.sees("[") {
            let mut elements = Vec::new();
            self.nested(ty.dtype, &ty.shape, &mut elements)?;
            Dense::Elements(HostArray::from_elements(ty.clone(), elements))
        } else if self.sees(">") && ty.is_empty() {
            Dense::Splat(Scalar::zero(ty.dtype))
        } else {
            Dense::Splat(self.element(ty.dtype)?)
        };
        self.expect(">").map(|()| value)
    }

    fn nested(&mut self, dtype: DType, shape: &[i64], elements: &mut Vec<Scalar>) -> Result<()> {
        let Some((&extent, inner)) = shape.split_first() else {
            return self.element(dtype).map(|element| elements.push(element));
        };
        let start = *self;
        let count = self
            .list("[]", |text| text.nested(dtype, inner, elements))?
            .len();
        if count as i64 != extent {
            return Err(start.error(format!(
                "this list has {count} entries, but its type has {extent}"
            )));
        }
        Ok(())
    }

    fn element(&mut self, dtype: DType) -> Result<Scalar> {
        if dtype.is_complex() {
            self.expect("(")?;
            let re = self.element(dtype.real())?;
            self.expect(",")?;
            let im = self.element(dtype.real())?;
            return self.expect(")").map(|()| Scalar::complex(re, im));
        }
        let value = scalar(dtype, self.peek_word())
            .ok_or_else(|| self.expected(&format!("a value of {dtype}")))?;
        self.word("a value").map(|_| value)
    }

    /// The bytes in memory, of all elements or of one. Older versions of MLIR pack eight booleans
    /// into a byte.
    fn hexadecimal(&mut self, ty: &ArrayType) -> Result<Dense> {
        let start = *self;
        let bytes = (self.string()?.strip_prefix("0x"))
            .and_then(decode_hexadecimal)
            .ok_or_else(|| start.expected("pairs of hexadecimal digits after 0x"))?;
        let length = bytes.len() as i64;
        let booleans = |bit: &dyn Fn(usize) -> bool| {
            Dense::Elements(HostArray::from_elements(
                ty.clone(),
                (0..ty.len() as usize).map(|k| bit(k).into()),
            ))
        };
        Ok(match ty.dtype {
            DType::Bool if length == ty.len() => booleans(&|k| bytes[k] != 0),
            DType::Bool if length == (ty.len() + 7) / 8 => {
                booleans(&|k| bytes[k / 8] >> (k % 8) & 1 == 1)
            }
            _ if length == ty.bytes() => Dense::Elements(HostArray::from_bytes(ty.clone(), bytes)),
            dtype if bytes.len() == dtype.size() => {
                Dense::Splat(HostArray::from_bytes(ArrayType::scalar(dtype), bytes).get(0))
            }
            _ => return Err(start.error(format!("{length} bytes do not fill {ty}"))),
        })
    }
}

/// A captured array may be hundreds of megabytes of digits, so neither loop has a branch, and both
/// vectorise.
fn decode_hexadecimal(digits: &str) -> Option<Vec<u8>> {
    let (pairs, odd) = digits.as_bytes().as_chunks();
    let are_digits = (digits.bytes()).fold(true, |all, byte| all & byte.is_ascii_hexdigit());
    // The low bits of a letter count from 1, and only letters have bit 6.
    let value = |digit: u8| (digit & 0xF) + 9 * (digit >> 6);
    let byte = |&[high, low]: &[u8; 2]| value(high) << 4 | value(low);
    (are_digits && odd.is_empty()).then(|| pairs.iter().map(byte).collect())
}

fn dtype(name: &str) -> Option<DType> {
    let name = match name {
        "complex<f32>" => return Some(DType::C64),
        "complex<f64>" => return Some(DType::C128),
        "i1" => "bool".to_owned(),
        _ => name.replacen("ui", "u", 1).replacen("si", "i", 1),
    };
    DType::REAL.into_iter().find(|dtype| dtype.name() == name)
}

fn scalar(dtype: DType, word: &str) -> Option<Scalar> {
    if let Some(digits) = word.strip_prefix("0x") {
        let bits = u64::from_str_radix(digits, 16).ok()?;
        return Some(Scalar::from_bits(dtype, bits)).filter(|value| value.bits() == bits);
    }
    match (dtype, word) {
        (DType::Bool, "true" | "false") => Some((word == "true").into()),
        _ if dtype.is_float() => Some(Scalar::from_f64(dtype, word.parse().ok()?)),
        _ => {
            // MLIR's integers are signless, so 255 is a way to write the i8 −1.
            let highest = if dtype.is_signed() {
                dtype.unsigned()
            } else {
                dtype
            }
            .integer_range()
            .1;
            let value = word
                .parse()
                .ok()
                .filter(|value| (dtype.integer_range().0..=highest).contains(value))?;
            Some(Scalar::from_int(dtype, value))
        }
    }
}
