//! What a pass has beside the module: the user's options, and a place for its warnings.

use std::fmt;

use irc_ir::SourceLoc;
use irc_ir::schedule::Subnormals;

/// The choices that a user may make for the compiler. Only those of products, subnormals and sums
/// change a result.
#[derive(Clone, Debug, Default, Hash)]
pub struct Options {
    /// How many steps of a loop run between two halo exchanges; `None` leaves it to the cost model.
    pub time_tile: Option<u32>,
    /// The bytes a device that a reversed loop may spend on checkpoints.
    pub checkpoint_memory: Option<u64>,
    /// Whether no product is fused into an addition.
    pub round_products: bool,
    pub subnormals: Subnormals,
    /// Whether sums of floats have the same bits on any mesh and target.
    pub reproducible_sums: bool,
    /// The GPU that will run the program, if that is known.
    pub gpu: Option<irc_ir::schedule::GpuPower>,
}

/// Something that compiles, but that the user may not have meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub message: String,
    pub loc: SourceLoc,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.loc.is_known() {
            write!(f, "{}: {}", self.loc, self.message)
        } else {
            f.write_str(&self.message)
        }
    }
}

pub struct Context<'a> {
    pub options: &'a Options,
    pub warnings: &'a mut Vec<Warning>,
}
