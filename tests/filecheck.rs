//! Runs the `// RUN:` lines of each file under `filecheck/`, as LLVM's `lit` would: `%s` is the
//! file, `%S` its folder and `%t` a scratch file, and a line that ends in a backslash goes on in
//! the next.

use std::fs;

use crate::support::{Sandbox, check_each, files_in};

#[test]
fn every_file_passes() {
    check_each(files_in("tests/filecheck"), |file| {
        let text = fs::read_to_string(file).unwrap();
        let sandbox = Sandbox::new();
        let lines: Vec<_> = text
            .lines()
            .filter_map(|line| line.trim().strip_prefix("// RUN:"))
            .collect();
        assert!(!lines.is_empty(), "{} has no RUN line", file.display());
        let places = [
            ("%s", file),
            ("%S", file.parent().unwrap()),
            ("%t", &sandbox.path("scratch")),
        ];
        let script = places
            .iter()
            .fold(lines.join("\n"), |script, (mark, path)| {
                script.replace(mark, &format!("'{}'", path.display()))
            });
        sandbox.ok(&script);
    });
}
