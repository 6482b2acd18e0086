//! Complex numbers and their parts. A real array counts as its own real part.

use super::{Builder, Value};
use crate::{Result, ScalarOp};

impl Builder {
    /// `re + i·im`, of two `f32` or two `f64` arrays that broadcast.
    pub fn complex(&self, re: Value, im: Value) -> Result<Value> {
        self.map(ScalarOp::Complex, &[re, im])
    }

    pub fn real(&self, z: Value) -> Result<Value> {
        if self.ty(z).dtype.is_complex() {
            self.map(ScalarOp::Real, &[z])
        } else {
            Ok(z)
        }
    }

    pub fn imag(&self, z: Value) -> Result<Value> {
        if self.ty(z).dtype.is_complex() {
            self.map(ScalarOp::Imag, &[z])
        } else {
            self.zeros(&self.ty(z))
        }
    }

    pub fn conj(&self, z: Value) -> Result<Value> {
        if self.ty(z).dtype.is_complex() {
            self.complex(self.real(z)?, self.neg(self.imag(z)?)?)
        } else {
            Ok(z)
        }
    }

    /// The argument, from −π to π.
    pub fn angle(&self, z: Value) -> Result<Value> {
        self.map(ScalarOp::Atan2, &[self.imag(z)?, self.real(z)?])
    }
}
