//! Nested containers of arrays, and their flat form: a list of leaves, and what the type alone does
//! not say.

mod containers;
mod host;

use std::any::Any;
use std::fmt::Display;
use std::ops::Deref;
use std::sync::Arc;

use irc_ir::{HostArray, Scalar};
use num_complex::{Complex32, Complex64};
use smallvec::SmallVec;

pub use self::host::HostBlock;
use crate::dtype::to_scalar;
use crate::{Array, ArrayType, DeviceArray};

/// Arrays in containers, nested freely: what a function takes and returns.
///
/// The containers are tuples, arrays, slices, `Vec`, `Option`, `BTreeMap` and `HashMap` (both in
/// key order), references, and structs that derive `Tree`. Inside a traced function each leaf is an
/// [`Array`]. Outside, an argument's leaves are [`DeviceArray`]s and Rust numbers, and a result's
/// are `DeviceArray`s. The closure of a [`Callback`](crate::Callback) takes [`HostBlock`]s, and may
/// give `ndarray` arrays. A [`Static`] may stand anywhere.
///
/// A struct is generic over its leaves, so that one definition serves on both sides:
///
/// ```
/// use irc::prelude::*;
///
/// #[derive(Tree)]
/// struct Particles<T = Array> {
///     position: T,
///     velocity: T,
/// }
///
/// let compiler = Compiler::new()?;
/// let drift = compiler.jit(|(p, dt): (Particles, Array)| Particles {
///     position: p.position + dt * p.velocity,
///     ..p
/// });
///
/// let start = Particles {
///     position: compiler.array(&[0.0, 1.0], [])?,
///     velocity: compiler.array(&[4.0, 2.0], [])?,
/// };
/// let end: Particles<DeviceArray> = drift.call((&start, 0.5))?;
/// assert_eq!(end.position.to_vec::<f64>()?, [2.0, 2.0]);
/// # Ok::<(), irc::Error>(())
/// ```
///
/// Implement it only by deriving it.
#[diagnostic::on_unimplemented(
    note = "a tree is an array, a number, a `Static`, or a tuple, list, `Option`, map or \
            `#[derive(Tree)]` struct of trees"
)]
pub trait Tree {
    /// The same containers, with an `L` for each leaf.
    type With<L>;

    #[doc(hidden)]
    fn flatten_into(&self, flat: &mut Flat);

    /// `parts` must come from a tree with the same containers.
    #[doc(hidden)]
    fn rebuild<L>(parts: &mut Parts<'_, L>) -> Self::With<L>;
}

/// A [`Tree`] whose leaves are all [`Array`]s.
pub trait Traced: Tree<With<Array> = Self> + Sized {}

impl<T: Tree<With<Array> = T>> Traced for T {}

/// A value that is fixed while tracing, such as a count of steps or a choice of scheme.
///
/// The function sees it as plain Rust data. It is part of the signature, so each new value means a
/// new trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Static<T>(pub T);

impl<T> Deref for Static<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone + Eq + Send + Sync + 'static> Tree for Static<T> {
    type With<L> = Self;

    fn flatten_into(&self, flat: &mut Flat) {
        flat.fix(self.0.clone());
    }

    fn rebuild<L>(parts: &mut Parts<'_, L>) -> Self {
        Self(parts.fixed::<T>().clone())
    }
}

pub(crate) enum Leaf {
    Traced(Array),
    Device(DeviceArray),
    Scalar(Scalar),
    Type(Box<ArrayType>),
    Host(Box<HostArray>),
}

macro_rules! leaves {
    ($(for $ty:ty: |$leaf:ident| $flat:expr;)+) => {$(
        impl Tree for $ty {
            type With<L> = L;

            #[inline]
            fn flatten_into(&self, flat: &mut Flat) {
                let $leaf = self;
                flat.leaf($flat);
            }

            fn rebuild<L>(parts: &mut Parts<'_, L>) -> L {
                parts.leaf()
            }
        }
    )+};
    ($($number:ty),+) => { leaves! { $(for $number: |value| Leaf::Scalar(to_scalar(*value));)+ } };
}

leaves! {
    for Array: |array| Leaf::Traced(*array);
    for DeviceArray: |array| Leaf::Device(array.clone());
    for ArrayType: |ty| Leaf::Type(Box::new(ty.clone()));
}
leaves!(
    bool,
    i8,
    i16,
    i32,
    i64,
    u8,
    u16,
    u32,
    u64,
    half::f16,
    half::bf16,
    f32,
    f64,
    Complex32,
    Complex64
);

/// A static value or a map's keys, of any type.
trait Fixed: Any + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Any + Eq + Send + Sync> Fixed for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

#[derive(Clone)]
enum Token {
    Length(usize),
    Fixed(Arc<dyn Fixed>),
}

impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Length(a), Self::Length(b)) => a == b,
            (Self::Fixed(a), Self::Fixed(b)) => Fixed::equals(&**a, &**b),
            _ => false,
        }
    }
}

/// What tells two trees of one type apart, leaves aside: lengths, keys and static values.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Structure(SmallVec<[Token; 2]>);

impl Structure {
    /// That of a pair of trees.
    pub fn followed_by(&self, second: &Self) -> Self {
        Self(self.0.iter().chain(&second.0).cloned().collect())
    }

    /// A tree like the `T` that had this structure, with the first few of `leaves`.
    pub fn fill<T: Tree, L>(&self, mut leaves: impl Iterator<Item = L>) -> T::With<L> {
        T::rebuild(&mut Parts {
            tokens: self.0.iter(),
            leaves: &mut leaves,
        })
    }
}

/// A tree as a list.
#[derive(Default)]
pub struct Flat {
    pub(crate) structure: Structure,
    pub(crate) leaves: SmallVec<[Leaf; 4]>,
    /// Kept only on request, since a cached call has no time for them.
    paths: Option<Paths>,
}

#[derive(Default)]
struct Paths {
    /// The labels from the root to the current child.
    open: Vec<String>,
    of_leaves: Vec<String>,
}

impl Flat {
    #[inline]
    pub(crate) fn of(tree: &impl Tree) -> Self {
        let mut flat = Self::default();
        tree.flatten_into(&mut flat);
        flat
    }

    /// Adds a container's child, which its field's name, its key or its position labels.
    #[inline]
    pub fn child(&mut self, label: impl Display, tree: &impl Tree) {
        self.paths
            .iter_mut()
            .for_each(|paths| paths.open.push(label.to_string()));
        tree.flatten_into(self);
        self.paths
            .iter_mut()
            .for_each(|paths| drop(paths.open.pop()));
    }

    #[inline]
    fn leaf(&mut self, leaf: Leaf) {
        self.paths
            .iter_mut()
            .for_each(|paths| paths.of_leaves.push(paths.open.join(".")));
        self.leaves.push(leaf);
    }

    fn length(&mut self, length: usize) {
        self.structure.0.push(Token::Length(length));
    }

    fn fix(&mut self, value: impl Fixed) {
        self.structure.0.push(Token::Fixed(Arc::new(value)));
    }
}

/// A name for each leaf: its labels with dots between, after `root` unless they start with a word.
pub(crate) fn leaf_names(root: &str, tree: &impl Tree) -> Vec<String> {
    let mut flat = Flat {
        paths: Some(Paths::default()),
        ..Flat::default()
    };
    tree.flatten_into(&mut flat);
    let name = |path: String| {
        if path.starts_with(char::is_alphabetic) {
            path
        } else {
            format!("{root}{path}")
        }
    };
    flat.paths
        .into_iter()
        .flat_map(|paths| paths.of_leaves)
        .map(name)
        .collect()
}

/// The rest of a structure and of its leaves, while a tree is put together.
pub struct Parts<'a, L> {
    tokens: std::slice::Iter<'a, Token>,
    leaves: &'a mut dyn Iterator<Item = L>,
}

impl<'a, L> Parts<'a, L> {
    fn leaf(&mut self) -> L {
        self.leaves.next().expect("there is a value for each leaf")
    }

    fn length(&mut self) -> usize {
        let Some(&Token::Length(length)) = self.tokens.next() else {
            unreachable!("the structure is this type's")
        };
        length
    }

    fn fixed<T: Any>(&mut self) -> &'a T {
        let Some(Token::Fixed(value)) = self.tokens.next() else {
            unreachable!("the structure is this type's")
        };
        (&**value as &dyn Any)
            .downcast_ref()
            .expect("the structure is this type's")
    }
}
