//! Arguments and results of every form.

use std::collections::{BTreeMap, HashMap};

use irc::half::f16;
use irc::prelude::*;

use crate::support::{one_device, values};

#[derive(Tree)]
struct Pair<T = Array>(T, T);

#[derive(Tree)]
struct Model<T = Array, S = Array> {
    r#type: Static<String>,
    rate: S,
    pairs: Vec<Pair<T>>,
    named: HashMap<&'static str, Option<T>>,
}

fn model() -> Model<f64, f32> {
    let named = HashMap::from([("z", Some(5.0)), ("none", None), ("a", Some(6.0))]);
    Model {
        r#type: Static("toy".into()),
        rate: 0.5,
        pairs: vec![Pair(1.0, 2.0), Pair(3.0, 4.0)],
        named,
    }
}

#[test]
fn a_nested_tree_comes_back_in_its_own_form() {
    let result = one_device()
        .jit(|model: Model| Model {
            rate: 2.0 * model.rate,
            ..model
        })
        .call(model())
        .unwrap();
    assert_eq!(
        (
            result.r#type.as_str(),
            result.rate.to_scalar::<f32>().unwrap()
        ),
        ("toy", 1.0)
    );
    assert_eq!(values(&result.pairs[1].0), [3.0]);
    assert_eq!(values(result.named["z"].as_ref().unwrap()), [5.0]);
    assert!(result.named["none"].is_none());
}

#[test]
fn leaves_are_named_by_their_paths_in_key_order() {
    let f = one_device().jit(|model: Model| {
        (
            model.rate,
            BTreeMap::from([(2, model.rate), (1, model.pairs[0].1)]),
        )
    });
    let program = f.trace(model()).unwrap();
    let inputs: Vec<_> = program.inputs().into_iter().map(|(name, _)| name).collect();
    assert_eq!(
        inputs,
        [
            "rate",
            "pairs.0.0",
            "pairs.0.1",
            "pairs.1.0",
            "pairs.1.1",
            "named.a",
            "named.z"
        ]
    );
    assert_eq!(program.outputs(), ["output0", "output1.1", "output1.2"]);
}

#[test]
fn arguments_may_be_unused_repeated_or_passed_through() {
    let compiler = one_device();
    let f = compiler.jit(|[a, b, _, d]: [Array; 4]| (a + b, d, d, a));
    let [u, v] = [[1.0, 2.0], [10.0, 20.0]].map(|data| compiler.array(&data, []).unwrap());
    let (sum, first, second, same) = f.call([u.clone(), u.clone(), v.clone(), v]).unwrap();
    // Results that share memory must not overwrite each other when they are given up.
    let double = compiler.jit(|u: Array| 2.0 * u);
    let [first, same] = [first, same].map(|array| double.call(array).unwrap());
    let expected = [
        [2.0, 4.0],
        [20.0, 40.0],
        [10.0, 20.0],
        [2.0, 4.0],
        [1.0, 2.0],
    ];
    assert_eq!(
        [sum, first, second, same, u].map(|array| values(&array)),
        expected
    );
}

#[test]
fn a_function_may_take_and_give_nothing() {
    assert!(
        one_device()
            .jit(|_: Vec<Array>| None::<Array>)
            .call(Vec::<f64>::new())
            .unwrap()
            .is_none()
    );
}

#[test]
fn a_number_has_the_dtype_of_its_rust_type() {
    let identity = one_device().jit(|all: (Array, Array, Array, Array)| all);
    let (flag, small, large, half) = identity
        .call((true, -3i8, u64::MAX, f16::from_f32(1.5)))
        .unwrap();
    assert!(flag.to_scalar::<bool>().unwrap());
    assert_eq!(
        (
            small.to_scalar::<i8>().unwrap(),
            large.to_scalar::<u64>().unwrap()
        ),
        (-3, u64::MAX)
    );
    assert_eq!(half.to_scalar::<f16>().unwrap().to_f32(), 1.5);
}
