//! The standard containers as trees.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Debug};
use std::hash::{BuildHasher, Hash};

use itertools::Itertools;

use super::{Flat, Parts, Tree};

impl<T: Tree + ?Sized> Tree for &T {
    type With<L> = T::With<L>;

    fn flatten_into(&self, flat: &mut Flat) {
        T::flatten_into(self, flat);
    }

    fn rebuild<L>(parts: &mut Parts<'_, L>) -> Self::With<L> {
        T::rebuild(parts)
    }
}

impl<T: Tree> Tree for [T] {
    type With<L> = Vec<T::With<L>>;

    fn flatten_into(&self, flat: &mut Flat) {
        flat.length(self.len());
        self.iter()
            .enumerate()
            .for_each(|(position, item)| flat.child(position, item));
    }

    fn rebuild<L>(parts: &mut Parts<'_, L>) -> Self::With<L> {
        (0..parts.length()).map(|_| T::rebuild(parts)).collect()
    }
}

impl<T: Tree> Tree for Vec<T> {
    type With<L> = Vec<T::With<L>>;

    fn flatten_into(&self, flat: &mut Flat) {
        Tree::flatten_into(self.as_slice(), flat);
    }

    fn rebuild<L>(parts: &mut Parts<'_, L>) -> Self::With<L> {
        <[T]>::rebuild(parts)
    }
}

impl<T: Tree, const N: usize> Tree for [T; N] {
    type With<L> = [T::With<L>; N];

    fn flatten_into(&self, flat: &mut Flat) {
        self.iter()
            .enumerate()
            .for_each(|(position, item)| flat.child(position, item));
    }

    fn rebuild<L>(parts: &mut Parts<'_, L>) -> Self::With<L> {
        std::array::from_fn(|_| T::rebuild(parts))
    }
}

impl<T: Tree> Tree for Option<T> {
    type With<L> = Option<T::With<L>>;

    fn flatten_into(&self, flat: &mut Flat) {
        flat.length(self.is_some().into());
        self.iter().for_each(|item| item.flatten_into(flat));
    }

    fn rebuild<L>(parts: &mut Parts<'_, L>) -> Self::With<L> {
        (parts.length() > 0).then(|| T::rebuild(parts))
    }
}

impl<K: Clone + Debug + Ord + Send + Sync + 'static, T: Tree> Tree for BTreeMap<K, T> {
    type With<L> = BTreeMap<K, T::With<L>>;

    fn flatten_into(&self, flat: &mut Flat) {
        flatten_entries(self.iter().collect(), flat);
    }

    fn rebuild<L>(parts: &mut Parts<'_, L>) -> Self::With<L> {
        parts
            .fixed::<Vec<K>>()
            .iter()
            .map(|key| (key.clone(), T::rebuild(parts)))
            .collect()
    }
}

impl<K, T: Tree, S: BuildHasher + Default> Tree for HashMap<K, T, S>
where
    K: Clone + Debug + Hash + Ord + Send + Sync + 'static,
{
    type With<L> = HashMap<K, T::With<L>, S>;

    fn flatten_into(&self, flat: &mut Flat) {
        // Hash order differs between processes, and all ranks must trace the same graph.
        flatten_entries(self.iter().sorted_by_key(|&(key, _)| key).collect(), flat);
    }

    fn rebuild<L>(parts: &mut Parts<'_, L>) -> Self::With<L> {
        BTreeMap::<K, T>::rebuild(parts).into_iter().collect()
    }
}

fn flatten_entries<K: Clone + Debug + Eq + Send + Sync + 'static>(
    entries: Vec<(&K, &impl Tree)>,
    flat: &mut Flat,
) {
    flat.fix(entries.iter().map(|&(key, _)| key.clone()).collect_vec());
    for (key, item) in entries {
        flat.child(
            fmt::from_fn(|f| f.write_str(format!("{key:?}").trim_matches('"'))),
            item,
        );
    }
}

macro_rules! tuples {
    ($(($($position:tt $item:ident),*))+) => {$(
        #[allow(unused_variables, clippy::unused_unit)]
        impl<$($item: Tree),*> Tree for ($($item,)*) {
            type With<Leaf> = ($($item::With<Leaf>,)*);

            fn flatten_into(&self, flat: &mut Flat) {
                $(flat.child($position, &self.$position);)*
            }

            fn rebuild<Leaf>(parts: &mut Parts<'_, Leaf>) -> Self::With<Leaf> {
                ($($item::rebuild(parts),)*)
            }
        }
    )+};
}

tuples! {
    ()
    (0 A)
    (0 A, 1 B)
    (0 A, 1 B, 2 C)
    (0 A, 1 B, 2 C, 3 D)
    (0 A, 1 B, 2 C, 3 D, 4 E)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H, 8 I)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H, 8 I, 9 J)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H, 8 I, 9 J, 10 K)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H, 8 I, 9 J, 10 K, 11 L)
}
