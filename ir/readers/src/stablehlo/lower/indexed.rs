//! Gathers, scatters and dynamic slices.
//!
//! A gather clamps each window into its operand. A scatter drops a window that is partly outside,
//! as XLA does.

use itertools::Itertools;

use super::Site;
use super::combiner::Reducer;
use irc_ir::op::{Gather, Scatter, Subscript};
use irc_ir::{Affine, ArrayType, IndexBox, Interval, Op, Result, Value, bail, ensure};

pub fn dynamic_slice(site: &Site) -> Result<Value> {
    let [x, starts @ ..] = site.args else {
        bail!("takes an array")
    };
    site.b.dynamic_slice(
        *x,
        starts,
        &site.attributes.ints("slice_sizes", starts.len())?,
    )
}

pub fn dynamic_update_slice(site: &Site) -> Result<Value> {
    let [x, update, starts @ ..] = site.args else {
        bail!("takes an array and an update")
    };
    site.b.dynamic_update_slice(*x, *update, starts)
}

/// What each op calls the same five lists of dimensions.
struct Names {
    /// Of the domain, which run along a window.
    window: &'static str,
    /// Of the array, along which a window has one element and the domain no dimension.
    collapsed: &'static str,
    /// Of the array, one for each component of an index.
    indexed: &'static str,
    /// Of the array and of the indices, which are batched together.
    batch: [&'static str; 2],
}

const GATHER: Names = Names {
    window: "offset_dims",
    collapsed: "collapsed_slice_dims",
    indexed: "start_index_map",
    batch: ["operand_batching_dims", "start_indices_batching_dims"],
};

const SCATTER: Names = Names {
    window: "update_window_dims",
    collapsed: "inserted_window_dims",
    indexed: "scatter_dims_to_operand_dims",
    batch: ["input_batching_dims", "scatter_indices_batching_dims"],
};

/// How the domain (a gather's result, or a scatter's updates) addresses one dimension of the array.
enum Address {
    /// By the same index as this dimension of the domain.
    Batch(usize),
    Window {
        /// Of the domain's shape, or a constant scalar.
        start: Value,
        /// The dimension of the domain that runs along the window, unless that is collapsed.
        along: Option<usize>,
    },
}

/// An op's array of indices, seen from its domain.
struct Indices<'a> {
    site: &'a Site<'a>,
    value: Value,
    ty: ArrayType,
    domain: &'a [i64],
    /// For each of its dimensions, that of the domain; `None` for the one that holds an index's
    /// components.
    dims: Vec<Option<usize>>,
}

impl<'a> Indices<'a> {
    fn new(site: &'a Site<'a>, value: Value, domain: &'a [i64], window: &[usize]) -> Result<Self> {
        let ty = site.b.ty(value);
        ensure!(
            ty.dtype.is_integer(),
            "an index must be an integer, not {}",
            ty.dtype
        );
        let vector_dim = site.attributes.int_or("index_vector_dim", 0)?;
        ensure!(
            (0..=ty.ndim() as i64).contains(&vector_dim),
            "index_vector_dim {vector_dim} does not fit {ty}"
        );
        let mut dims = (0..domain.len())
            .filter(|dim| !window.contains(dim))
            .map(Some)
            .collect_vec();
        if vector_dim < ty.ndim() as i64 {
            dims.insert(dims.len().min(vector_dim as usize), None);
        }
        let agrees = dims.len() == ty.ndim()
            && dims
                .iter()
                .zip(&ty.shape)
                .all(|(dim, &extent)| dim.is_none_or(|dim| domain[dim] == extent));
        ensure!(agrees, "the indices {ty} do not match the shape {domain:?}");
        Ok(Self {
            site,
            value,
            ty,
            domain,
            dims,
        })
    }

    fn components(&self) -> i64 {
        self.dims
            .iter()
            .position(Option::is_none)
            .map_or(1, |dim| self.ty.shape[dim])
    }

    fn component(&self, k: i64) -> Result<Value> {
        let b = self.site.b;
        let mut part = IndexBox::of_shape(&self.ty.shape);
        if let Some(dim) = self.dims.iter().position(Option::is_none) {
            part[dim] = Interval::new(k, k + 1);
        }
        let known = self
            .site
            .known(self.value)
            .and_then(|all| part.points().map(|i| all.at(&i)).all_equal_value().ok());
        if let Some(constant) = known.or(b.splat(self.value)) {
            return b.constant(constant);
        }
        // Read from the joined array, a component would seem to vary wherever any does, and so to
        // follow no line.
        let (source, k) = match self.site.lowering.stacks.borrow().get(&self.value) {
            Some((dim, slabs)) if self.dims[*dim].is_none() => (slabs[k as usize], 0),
            _ => (self.value, k),
        };
        b.view(
            source,
            self.domain,
            self.dims
                .iter()
                .map(|dim| dim.map_or(Affine::fixed(k), Affine::along))
                .collect(),
        )
    }
}

/// One address for each dimension of `array`.
fn addresses(
    site: &Site,
    names: &Names,
    array: &ArrayType,
    indices: Value,
    domain: &[i64],
) -> Result<Vec<Address>> {
    let window = site.attributes.dims(names.window, domain.len())?;
    let indices = Indices::new(site, indices, domain, &window)?;
    let of_array = |name| site.attributes.dims(name, array.ndim());
    let collapsed = of_array(names.collapsed)?;
    let indexed = of_array(names.indexed)?;
    let batch = of_array(names.batch[0])?;
    let partners = site.attributes.dims(names.batch[1], indices.ty.ndim())?;
    ensure!(
        indexed.len() as i64 == indices.components(),
        "{} does not match the indices {}",
        names.indexed,
        indices.ty
    );
    let covers = window.len() + collapsed.len() + batch.len() == array.ndim()
        && batch.len() == partners.len()
        && batch
            .iter()
            .all(|dim| !collapsed.contains(dim) && !indexed.contains(dim));
    ensure!(covers, "the dimension numbers do not fit {array}");

    let mut window = window.into_iter();
    let address = |dim: usize| {
        if let Some(k) = batch.iter().position(|&batched| batched == dim) {
            let Some(partner) = indices.dims[partners[k]] else {
                bail!("index_vector_dim cannot be a batch dimension")
            };
            return Ok(Address::Batch(partner));
        }
        let component = indexed.iter().position(|&indexed| indexed == dim);
        let start = component.map_or_else(|| site.b.index(0), |k| indices.component(k as i64))?;
        let along = if collapsed.contains(&dim) {
            None
        } else {
            window.next()
        };
        let size = along.map_or(0, |along| domain[along]);
        ensure!(
            size <= array.shape[dim],
            "a window of {size} does not fit in dimension {dim} of {array}"
        );
        Ok(Address::Window { start, along })
    };
    (0..array.ndim()).map(address).collect()
}

/// The subscripts and index operands of a primitive. `settle(start, size, extent)` gives the `i64`
/// start of a window, by the op's own rule for one that does not fit.
fn subscripts(
    site: &Site,
    addresses: Vec<Address>,
    array: &ArrayType,
    domain: &[i64],
    settle: impl Fn(Value, i64, i64) -> Result<Value>,
) -> Result<(Vec<Subscript>, Vec<Value>)> {
    let mut subscripts = Vec::new();
    let mut indices = Vec::new();
    for (address, &extent) in addresses.into_iter().zip(&array.shape) {
        let (start, along) = match address {
            Address::Batch(dim) => {
                subscripts.push(Subscript::Aligned(dim));
                continue;
            }
            Address::Window { start, along } => (start, along),
        };
        let size = along.map_or(1, |dim| domain[dim]);
        let start = settle(start, size, extent)?;
        match along {
            Some(dim) if size == extent && site.b.splat(start) == Some(0.into()) => {
                subscripts.push(Subscript::Aligned(dim));
            }
            _ => {
                subscripts.push(along.map_or(Subscript::Indexed, Subscript::Window));
                indices.push(site.b.broadcast(start, domain)?);
            }
        }
    }
    Ok((subscripts, indices))
}

pub fn gather(site: &Site) -> Result<Value> {
    let b = site.b;
    let [x, indices] = site.operands()?;
    let array = b.ty(x);
    let shape = site.declared()?.shape.clone();
    let addresses = addresses(site, &GATHER, &array, indices, &shape)?;
    for (address, size) in addresses
        .iter()
        .zip(site.attributes.ints("slice_sizes", array.ndim())?)
    {
        let agrees = match address {
            Address::Window {
                along: Some(dim), ..
            } => size == shape[*dim],
            _ => size == 0 || size == 1,
        };
        ensure!(agrees, "slice_sizes does not match the shape {shape:?}");
    }
    let clamp = |start, size, extent| {
        let last = i64::max(extent - size, 0);
        match b.splat(start) {
            Some(start) => b.index(start.to_int().clamp(0, last.into()) as i64),
            None if last == 0 => b.index(0),
            None => b.clamp_index(start, last),
        }
    };
    let (subscripts, indices) = subscripts(site, addresses, &array, &shape, clamp)?;
    b.op(
        Op::Gather(Gather { shape, subscripts }),
        &[vec![x], indices].concat(),
    )
}

pub fn scatter(site: &Site) -> Result<Vec<Value>> {
    let b = site.b;
    let (arrays @ &[first, ..], &[indices, ref updates @ ..]) =
        site.args.split_at(site.args.len() / 2)
    else {
        bail!("takes arrays, indices and updates")
    };
    ensure!(
        updates.len() == arrays.len(),
        "takes an update for each array"
    );
    let array = b.ty(first);
    let domain = b.shape(updates[0]);
    let reducer = Reducer::new(site, &site.regions::<1>()?[0])?;
    let addresses = addresses(site, &SCATTER, &array, indices, &domain)?;
    // The primitive drops single elements, so a window that is partly outside is moved wholly
    // outside.
    let expel = |start, size, extent: i64| match b.splat(start).map(|start| start.to_int()) {
        Some(start) => b.index(if (0..=i128::from(extent - size)).contains(&start) {
            start as i64
        } else {
            extent
        }),
        None if size == 1 => b.to_index(start),
        None => {
            let start = b.to_index(start)?;
            b.select(
                b.eq(start, b.clamp_index(start, extent - size)?)?,
                start,
                b.index(extent)?,
            )
        }
    };
    let (subscripts, indices) = subscripts(site, addresses, &array, &domain, expel)?;
    let scatter = Scatter {
        subscripts,
        combiner: reducer.for_scatter(),
        unique: site.attributes.is_true("unique_indices"),
    };
    let arrays = reducer.promote(b, arrays)?;
    b.scatter_tuples(&scatter, &arrays, &reducer.promote(b, updates)?, &indices)
}
