//! `Tree`, `Traced` and the derive.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::hash::{BuildHasher, Hash};

use irc::half::{bf16, f16};
use irc::{Array, ArrayType, DeviceArray, Static, Traced, Tree};

/// `T` with an `L` for each leaf.
type With<T, L> = <T as Tree>::With<L>;

fn leaves<L>() {
    macro_rules! leaves {
        ($($leaf:ty),+) => { $(same!(With<$leaf, L>, L);)+ };
    }
    leaves!(Array, DeviceArray, ArrayType);
    leaves!(
        bool, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64
    );
}

fn static_values<T: Clone + Eq + Send + Sync + 'static, L>() {
    same!(With<Static<T>, L>, Static<T>);
}

fn references<T: Tree + ?Sized, L>() {
    same!(With<&T, L>, With<T, L>);
}

fn lists<T: Tree, L, const N: usize>() {
    same!(With<[T], L>, Vec<With<T, L>>);
    same!(With<Vec<T>, L>, Vec<With<T, L>>);
    same!(With<[T; N], L>, [With<T, L>; N]);
    same!(With<Option<T>, L>, Option<With<T, L>>);
}

fn ordered_maps<K: Clone + Debug + Ord + Send + Sync + 'static, T: Tree, L>() {
    same!(With<BTreeMap<K, T>, L>, BTreeMap<K, With<T, L>>);
}

fn hash_maps<K, T: Tree, S: BuildHasher + Default, L>()
where
    K: Clone + Debug + Hash + Ord + Send + Sync + 'static,
{
    same!(With<HashMap<K, T, S>, L>, HashMap<K, With<T, L>, S>);
}

/// The tuple of these items, and each shorter one.
macro_rules! tuples {
    () => {
        fn unit<Leaf>() {
            same!(With<(), Leaf>, ());
        }
    };
    ($first:ident $($rest:ident)*) => {
        const _: () = {
            fn tuple<Leaf, $first: Tree, $($rest: Tree),*>() {
                same!(
                    With<($first, $($rest),*), Leaf>,
                    (With<$first, Leaf>, $(With<$rest, Leaf>),*)
                );
            }
        };
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);

fn traced_means_a_tree_of_arrays<T: Tree<With<Array> = T>, U: Traced>() {
    implement!([Traced] for T);
    same!(With<U, Array>, U);
}

#[derive(Tree)]
struct Named<T = Array> {
    leaf: T,
    list: Vec<Option<T>>,
    r#type: Static<u8>,
}

#[derive(Tree)]
struct Unnamed<T, U, const N: usize>([T; N], Named<U>);

fn derived<T: Tree, U: Tree, L, const N: usize>() {
    implement!([Traced] for Named);
    same!(With<Named<T>, L>, Named<With<T, L>>);
    same!(
        With<Unnamed<T, U, N>, L>,
        Unnamed<With<T, L>, With<U, L>, N>
    );
}
