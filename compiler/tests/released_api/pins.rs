//! Macros that compile only while an item is as they state it.

/// Functions with no type parameters.
macro_rules! functions {
    ($($($function:path),+ : $signature:ty;)+) => {
        const _: () = {$($(
            let _: $signature = $function;
            // A new type parameter, which could spoil a caller's inference, is ambiguous here.
            let _ = $function;
        )+)+};
    };
}

/// Functions with type parameters or `impl` arguments. Each is called from a function with the
/// released signature, so it must accept all that it did. Named parameters come first in brackets,
/// and are passed explicitly, which fixes their number and order.
macro_rules! generic_functions {
    (@one [$($generics:tt)*] $function:path, ($($name:ident: $ty:ty),* $(,)?), $result:ty) => {
        const _: () = {
            fn released<$($generics)*>($($name: $ty),*) -> ($result,) {
                // In a finished tuple, the result cannot be coerced to the released type.
                let result = ($function($($name),*),);
                std::convert::identity(result)
            }
        };
    };
    (@each $generics:tt [$($function:path),+] $arguments:tt $result:ty) => {
        $(generic_functions!(@one $generics $function, $arguments, $result);)+
    };
    ($($([$($generics:tt)*])? $($function:path),+ : fn $arguments:tt -> $result:ty;)+) => {
        $(generic_functions!(@each [$($($generics)*)?] [$($function),+] $arguments $result);)+
    };
}

/// Types that all have the bounds in the brackets. It is a statement, so that the types, though not
/// the bounds, can use the parameters of the function around it.
macro_rules! implement {
    ([$($bounds:tt)+] for $($ty:ty),+ $(,)?) => {{
        fn holds<Released: $($bounds)+>() {}
        $(holds::<$ty>();)+
    }};
}

/// Two types that are the same. It is a statement too.
macro_rules! same {
    ($left:ty, $right:ty) => {
        let _: std::marker::PhantomData<*mut $left> = std::marker::PhantomData::<*mut $right>;
    };
}
