//! Quantities and names, as people read them.

use std::time::Duration;

use bytesize::ByteSize;
use irc_ir::Mesh;
use irc_ir::schedule::Target;

pub fn bytes(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// `1 kernel`, `2 kernels`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn time(duration: Duration) -> String {
    format!("{duration:.2?}")
}

/// A name from a program, with nothing left in it that a terminal would obey.
pub fn name(name: &str) -> String {
    name.chars()
        .map(|c| {
            if c.is_control() {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

pub fn target(target: Target) -> &'static str {
    match target {
        Target::Cpu => "cpu",
        Target::Cuda => "cuda",
    }
}

/// `x=2,y=2: 4 devices`.
pub fn mesh(mesh: &Mesh) -> String {
    let devices = count(mesh.devices(), "device");
    if mesh.axes().next().is_none() {
        devices
    } else {
        format!("{}: {devices}", name(&mesh.to_string()))
    }
}
