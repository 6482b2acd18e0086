//! The folder that `make gpu-bundle` makes for a machine with a real GPU.

use crate::support::{Sandbox, root};

#[test]
fn the_bundle_passes_on_the_simulator_and_notices_a_wrong_value() {
    let sandbox = Sandbox::new();
    let root = root();
    let root = root.display();
    sandbox.ok(&format!(
        "python3 -B {root}/tools/gpu-bundle/build.py --output bundle \
         --irc $(which irc) --irc-run $(which irc-run) {root}/tests/programs/gpu_scatters.json"
    ));
    let check = "$SIM python3 bundle/check.py --quick --no-jax";
    let printed = sandbox.ok(check);
    for wanted in [
        "ok gpu_scatters",
        "ok wave3d (depth_2)",
        "device-to-device copy",
        "shallow_water",
    ] {
        assert!(
            printed
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
                .contains(wanted),
            "no {wanted}:\n{printed}"
        );
    }

    // The last bit of the last element.
    let file = sandbox.ok("ls bundle/cases/heat3d_walls/expected/*.npy");
    let mut expected = sandbox.read(file.trim());
    let last = expected.len() - 8;
    expected[last] ^= 1;
    sandbox.write(file.trim(), expected);
    let outcome = sandbox.run(&format!("{check} --values-only"));
    assert!(
        outcome.status.code() == Some(1) && outcome.stdout.contains("FAILED heat3d_walls"),
        "{outcome}"
    );
}
