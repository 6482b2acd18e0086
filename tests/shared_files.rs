//! How ranks write one file together.

use irc_ir::{ArrayType, DType};
use itertools::Itertools;
use serde_json::json;

use crate::support::arrays::{random, to_npy};
use crate::support::{Sandbox, spy};

#[test]
fn ranks_write_whole_pages_in_few_calls() {
    let sandbox = Sandbox::new();
    let spy = spy(&sandbox);
    let shape = [3, 100_003, 7];
    let program = json!({"version": 1, "mesh": {"axes": ["x", "y", "spare"], "shape": [1, 1, 1]},
        "inputs": [{"name": "u", "dtype": "f64", "shape": shape, "sharding": ["x", null, "y"]}],
        "nodes": [], "outputs": ["u"]});
    sandbox.write("program.json", program.to_string());
    let file = to_npy(&random(&ArrayType::new(DType::F64, &shape), 1));
    sandbox.write("u.npy", &file);
    for mesh in ["x=2,y=2", "x=4", "y=2,spare=2"] {
        let run = format!("mpirun -n 4 {spy} irc run program.json -i u.npy -o out --mesh {mesh}");
        let outcome = sandbox.run(&run);
        assert!(outcome.status.success(), "{outcome}");
        assert!(sandbox.read("out/u.npy") == file, "on {mesh}");
        let offsets = outcome
            .stderr
            .lines()
            .filter_map(|line| line.strip_prefix("spy: write ")?.split_once(' '))
            .filter(|&(_, bytes)| bytes != "0")
            .map(|(offset, _)| offset.parse::<usize>().unwrap());
        let wanted = [0, 128, 4 << 20, 8 << 20, 12 << 20, 16 << 20];
        assert_eq!(offsets.sorted().collect_vec(), wanted, "on {mesh}");
    }
}
