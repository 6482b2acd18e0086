//! The options that change how results are rounded.

use irc::prelude::*;

use crate::support::{builder, values};

#[test]
fn fma_decides_whether_a_product_is_rounded() {
    let root = 1.0 + 2f64.powi(-30);
    for (fuse, residual) in [(true, 2f64.powi(-60)), (false, 0.0)] {
        let compiler = builder().fma(fuse).build().unwrap();
        let function = compiler.jit(|(a, c): (Array, Array)| a * a - c);
        let result = function.call((root, root * root)).unwrap();
        assert_eq!(values(&result), [residual]);
    }
}
