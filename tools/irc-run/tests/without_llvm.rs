//! `irc-run` must serve on machines that have no LLVM. The repository's `tests/` cover what it
//! does.

use std::fs;

#[test]
fn the_binary_neither_holds_nor_loads_llvm() {
    let binary = fs::read(env!("CARGO_BIN_EXE_irc-run")).unwrap();
    let text = String::from_utf8_lossy(&binary);
    assert!(
        text.contains("libc.so"),
        "the names of libraries should be plain to see"
    );
    assert!(
        !["libLLVM", "libMLIR", "mlirContext"]
            .iter()
            .any(|name| text.contains(name))
    );
}
