//! What the packages may depend on, by `cargo metadata`.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use crate::support::{Sandbox, root};

/// The packages of the workspace, as their manifests declare them.
struct Workspace(Vec<Value>);

impl Workspace {
    fn read() -> Self {
        let metadata = Sandbox::new().ok(&format!(
            "cd '{}'; '{}' metadata --format-version 1 --no-deps --offline",
            root().display(),
            env!("CARGO"),
        ));
        let metadata: Value = serde_json::from_str(&metadata).unwrap();
        Self(list(&metadata["packages"]).into())
    }

    fn package(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|package| package["name"] == name)
    }

    /// All that building a package needs: the workspace's packages, and the outside ones that they
    /// name. Optional dependencies count, and those of tests do not.
    fn needs(&self, name: &str) -> BTreeSet<&str> {
        let mut needed = BTreeSet::new();
        if let Some(package) = self.package(name) {
            let dependencies = list(&package["dependencies"]).iter();
            for dependency in dependencies.filter(|dependency| dependency["kind"] != "dev") {
                needed.insert(text(&dependency["name"]));
                needed.extend(self.needs(text(&dependency["name"])));
            }
        }
        needed
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn is_tool(package: &Value) -> bool {
    Path::new(text(&package["manifest_path"])).starts_with(root().join("tools"))
}

#[test]
fn no_library_depends_on_a_tool() {
    let workspace = Workspace::read();
    let (tools, libraries): (Vec<_>, Vec<_>) = workspace.0.iter().partition(|&p| is_tool(p));
    assert!(!tools.is_empty() && !libraries.is_empty());
    for library in libraries {
        for dependency in list(&library["dependencies"]) {
            let name = &dependency["name"];
            let is_a_tool = tools.iter().any(|tool| tool["name"] == *name);
            assert!(!is_a_tool, "{} depends on {name}", library["name"]);
        }
    }
}

#[test]
fn the_runtime_needs_neither_the_readers_nor_llvm() {
    let workspace = Workspace::read();
    let compiler = workspace.needs("irc-compiler");
    let runtime = workspace.needs("irc-runtime");
    assert!(runtime.contains("irc-ir"));
    for name in ["irc-readers", "llvm-sys", "melior", "mlir-sys"] {
        assert!(compiler.contains(name), "{name} has been renamed");
        assert!(!runtime.contains(name), "irc-runtime needs {name}");
    }
}

/// Users name these in their own manifests, and pass these crates' types to irc.
#[test]
fn the_released_features_and_reexported_versions_stay() {
    let workspace = Workspace::read();
    for name in ["irc-compiler", "irc-cli", "irc-run"] {
        let features = &workspace.package(name).unwrap()["features"];
        assert!(list(&features["default"]).contains(&"mpi".into()), "{name}");
    }
    let dependencies = list(&workspace.package("irc-compiler").unwrap()["dependencies"]);
    for (name, series) in [("half", "^2."), ("mpi", "^0.8."), ("ndarray", "^0.17.")] {
        let dependency = dependencies.iter().find(|found| found["name"] == name);
        let required = format!("{}.", text(&dependency.unwrap()["req"]));
        assert!(required.starts_with(series), "{name} is {required}");
    }
}
