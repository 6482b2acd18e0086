//! Batch normalisation: each feature, an index along one dimension, is brought to a mean of 0 and a
//! variance of 1 over all the others, and then scaled and offset. Halves compute in `f32`.

use itertools::Itertools;

use super::Site;
use irc_ir::{ArrayType, Builder, Result, ScalarOp, Value, ensure};

pub fn inference(site: &Site) -> Result<Value> {
    let [x, scale, offset, mean, variance] = site.operands()?;
    let batch = Batch::new(site, x)?;
    let centred = batch.centred(mean)?;
    batch.normalised(centred, variance, scale, offset)
}

/// Gives the result, and the mean and variance that it found.
pub fn training(site: &Site) -> Result<Vec<Value>> {
    let b = site.b;
    let [x, scale, offset] = site.operands()?;
    let batch = Batch::new(site, x)?;
    let mean = batch.mean(batch.widened(x)?)?;
    let centred = batch.centred(mean)?;
    let variance = batch.mean(b.mul(centred, centred)?)?;
    Ok(vec![
        batch.normalised(centred, variance, scale, offset)?,
        batch.narrowed(mean)?,
        batch.narrowed(variance)?,
    ])
}

/// Gives the cotangents of [`training`]'s operands, from that of its first result.
pub fn gradient(site: &Site) -> Result<Vec<Value>> {
    let b = site.b;
    let [x, scale, mean, variance, cotangent] = site.operands()?;
    let batch = Batch::new(site, x)?;
    let cotangent = batch.widened(cotangent)?;
    let deviation = batch.deviation(variance)?;
    let standard = b.div(batch.centred(mean)?, deviation)?;
    let weighted = b.mul(cotangent, standard)?;

    // The mean and the variance depend on `x` too, and each takes back its share.
    let through_mean = batch.spread(batch.mean(cotangent)?)?;
    let through_variance = b.mul(standard, batch.spread(batch.mean(weighted)?)?)?;
    let direct = b.sub(b.sub(cotangent, through_mean)?, through_variance)?;
    let of_x = b.mul(b.div(batch.spread(scale)?, deviation)?, direct)?;
    [of_x, batch.sum(weighted)?, batch.sum(cotangent)?]
        .map(|result| batch.narrowed(result))
        .into_iter()
        .collect()
}

struct Batch<'a> {
    b: &'a Builder,
    x: Value,
    ty: ArrayType,
    feature_dim: usize,
    /// What is added to a variance, so that none is zero.
    epsilon: f64,
}

impl<'a> Batch<'a> {
    fn new(site: &Site<'a>, x: Value) -> Result<Self> {
        let ty = site.b.ty(x);
        ensure!(ty.dtype.is_float(), "takes floats, not {}", ty.dtype);
        Ok(Self {
            b: site.b,
            x,
            feature_dim: site.attributes.dim("feature_index", ty.ndim())?,
            epsilon: site.attributes.require("epsilon")?.single_float()?,
            ty,
        })
    }

    fn widened(&self, x: Value) -> Result<Value> {
        let given = self.b.ty(x);
        ensure!(given == self.ty, "the types {} and {given} differ", self.ty);
        self.b.cast(x, self.ty.dtype.accumulator())
    }

    fn narrowed(&self, x: Value) -> Result<Value> {
        self.b.cast(x, self.ty.dtype)
    }

    /// One value for each feature, widened and repeated over the batch.
    fn spread(&self, features: Value) -> Result<Value> {
        let wide = self.b.cast(features, self.ty.dtype.accumulator())?;
        self.b
            .broadcast_in_dims(wide, &self.ty.shape, &[self.feature_dim])
    }

    fn batch_dims(&self) -> impl Iterator<Item = usize> {
        (0..self.ty.ndim()).filter(|&dim| dim != self.feature_dim)
    }

    fn sum(&self, x: Value) -> Result<Value> {
        self.b.sum(x, &self.batch_dims().collect_vec())
    }

    fn mean(&self, x: Value) -> Result<Value> {
        let extents = self.batch_dims().map(|dim| self.ty.shape[dim] as f64);
        let count = self.b.number(x, extents.product())?;
        self.b.div(self.sum(x)?, count)
    }

    fn centred(&self, mean: Value) -> Result<Value> {
        self.b.sub(self.widened(self.x)?, self.spread(mean)?)
    }

    fn deviation(&self, variance: Value) -> Result<Value> {
        let b = self.b;
        let variance = self.spread(variance)?;
        let padded = b.add(variance, b.number(variance, self.epsilon)?)?;
        b.map(ScalarOp::Sqrt, &[padded])
    }

    fn normalised(
        &self,
        centred: Value,
        variance: Value,
        scale: Value,
        offset: Value,
    ) -> Result<Value> {
        let b = self.b;
        let standard = b.div(centred, self.deviation(variance)?)?;
        let scaled = b.mul(self.spread(scale)?, standard)?;
        self.narrowed(b.add(scaled, self.spread(offset)?)?)
    }
}
