//! The stand-in cuBLAS: batched, column-major matrix products, in stream order and on checked
//! memory.

use super::work::Work;
use super::{Driver, Handle, StreamHandle};
use crate::error::{Result, ensure};
use crate::exec::little_endian;
use crate::memory::Memory;

pub(super) struct BlasContext {
    device: usize,
    stream: StreamHandle,
}

/// A batch of matrices. Sizes are in elements.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub address: u64,
    pub transposed: bool,
    pub leading: i32,
    pub batch_stride: i64,
}

/// `C = alpha × A × B + beta × C`, where `A` is `m × k` and `B` is `k × n` after any transposition.
pub struct Gemm {
    /// In bytes: 4 or 8.
    pub element: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batches: usize,
    pub alpha: f64,
    pub beta: f64,
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
}

/// One matrix of a batch, as it is stored.
struct Stored {
    address: u64,
    rows: usize,
    columns: usize,
    leading: usize,
    transposed: bool,
    element: usize,
}

impl Gemm {
    fn operands(&self, batch: usize) -> [Stored; 3] {
        [
            (self.a, self.m, self.k),
            (self.b, self.k, self.n),
            (self.c, self.m, self.n),
        ]
        .map(|(matrix, rows, columns)| {
            let Matrix {
                address,
                transposed,
                leading,
                batch_stride,
            } = matrix;
            let (rows, columns) = if transposed {
                (columns, rows)
            } else {
                (rows, columns)
            };
            let address = address
                .wrapping_add_signed(batch_stride.saturating_mul((batch * self.element) as i64));
            Stored {
                address,
                rows,
                columns,
                leading: leading.max(0) as usize,
                transposed,
                element: self.element,
            }
        })
    }
}

impl Stored {
    /// The bytes from its first element to its last.
    fn span(&self) -> usize {
        if self.rows * self.columns == 0 {
            0
        } else {
            ((self.columns - 1) * self.leading + self.rows).saturating_mul(self.element)
        }
    }

    fn column(&self, column: usize) -> (u64, usize) {
        (
            self.address + (column * self.leading * self.element) as u64,
            self.rows * self.element,
        )
    }

    /// The elements after transposition, column by column.
    fn read(&self, memory: &mut Memory) -> Result<Vec<f64>> {
        let mut values = vec![0.0; self.rows * self.columns];
        for column in (0..self.columns).filter(|_| self.rows > 0) {
            let (address, len) = self.column(column);
            for (row, bytes) in memory
                .find(address, len)?
                .read(address, len)?
                .chunks(self.element)
                .enumerate()
            {
                let at = if self.transposed {
                    row * self.columns + column
                } else {
                    column * self.rows + row
                };
                let bits = little_endian(bytes);
                values[at] = if self.element == 4 {
                    f32::from_bits(bits as u32).into()
                } else {
                    f64::from_bits(bits)
                };
            }
        }
        Ok(values)
    }

    fn write(&self, memory: &mut Memory, values: &[f64]) -> Result {
        for (column, values) in values.chunks(self.rows).enumerate() {
            let (address, len) = self.column(column);
            for (bytes, &value) in memory
                .find(address, len)?
                .write(address, len)
                .chunks_mut(self.element)
                .zip(values)
            {
                let bits = if self.element == 4 {
                    (value as f32).to_bits().into()
                } else {
                    value.to_bits()
                };
                bytes.copy_from_slice(&bits.to_le_bytes()[..self.element]);
            }
        }
        Ok(())
    }
}

impl Driver {
    pub fn create_blas(&mut self) -> Result<Handle> {
        self.forbid_in_capture()?;
        let device = self.current_device()?;
        let handle = self.new_handle();
        self.blas_contexts.0.insert(
            handle,
            BlasContext {
                device,
                stream: StreamHandle(0),
            },
        );
        Ok(handle)
    }

    pub fn destroy_blas(&mut self, context: Handle) -> Result {
        self.blas_contexts.remove(context)
    }

    pub fn set_blas_stream(&mut self, context: Handle, stream: StreamHandle) -> Result {
        self.blas_contexts.get(context)?.stream = stream;
        Ok(())
    }

    pub fn gemm(&mut self, context: Handle, gemm: Gemm) -> Result {
        let &mut BlasContext { device, stream } = self.blas_contexts.get(context)?;
        ensure!(
            self.own_stream(stream)? == device,
            InvalidValue,
            "the handle is GPU {device}'s, which is not current"
        );
        for (name, matrix) in ["A", "B", "C"].into_iter().zip(gemm.operands(0)) {
            let Stored { leading, rows, .. } = matrix;
            ensure!(
                leading >= rows.max(1),
                InvalidValue,
                "{name} has {rows} rows and a leading dimension of {leading}"
            );
        }
        if gemm.m == 0 || gemm.n == 0 || gemm.batches == 0 {
            return Ok(());
        }
        for (name, matrix) in ["A", "B", "C"].into_iter().cycle().zip(
            [0, gemm.batches - 1]
                .into_iter()
                .flat_map(|batch| gemm.operands(batch)),
        ) {
            self.check_local(matrix.address, matrix.span(), matrix.element, device)
                .map_err(|error| error.within(name))?;
        }
        self.submit(stream, Work::Gemm(gemm))
    }

    pub(super) fn execute_gemm(&mut self, gemm: &Gemm, device: usize, from_graph: bool) -> Result {
        (0..gemm.batches)
            .try_for_each(|batch| multiply(gemm, batch, &mut self.memory))
            .map_err(|error| error.within("gemm"))?;
        let Gemm {
            m, n, k, batches, ..
        } = gemm;
        let fields = format_args!(
            r#""dtype":"f{}","m":{m},"n":{n},"k":{k},"batches":{batches}"#,
            gemm.element * 8
        );
        self.report.write("gemm", device, from_graph, fields)
    }
}

/// Sums in `f64` for either type. With a zero `beta`, `C` is not read.
fn multiply(gemm: &Gemm, batch: usize, memory: &mut Memory) -> Result {
    let &Gemm {
        m,
        n,
        k,
        alpha,
        beta,
        ..
    } = gemm;
    let [a, b, c] = gemm.operands(batch);
    let (a, b) = (a.read(memory)?, b.read(memory)?);
    let mut result = if beta == 0.0 {
        vec![0.0; m * n]
    } else {
        c.read(memory)?
    };
    for (j, column) in result.chunks_mut(m).enumerate() {
        column.iter_mut().for_each(|value| *value *= beta);
        for (a_column, weight) in a.chunks(m).zip(&b[j * k..]) {
            for (value, a) in column.iter_mut().zip(a_column) {
                *value += alpha * weight * a;
            }
        }
    }
    c.write(memory, &result)
}
