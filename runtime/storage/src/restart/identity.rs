//! Tells whether a restart is of this program.
//!
//! A digest would change with a comment, or with the next release. So a restart keeps the program's
//! text, and the irc that resumes it compares the two graphs.

use irc_ir::{Error, Module, Result};
use irc_readers::Parsed;

/// What a job computes.
pub struct Identity {
    /// For messages. Without a source, it is all that tells programs apart.
    pub name: String,
    pub source: Option<Source>,
    /// Each `INPUT=OUTPUT` that is fed from one call to the next, if the job has a choice.
    pub carries: Option<Vec<String>>,
}

#[derive(PartialEq)]
pub struct Source {
    pub text: Vec<u8>,
    /// Those that replace the text's own. Of two values for one size, the later holds.
    pub sizes: Vec<(String, i64)>,
}

impl Identity {
    /// Comments, layout, the names of inner values and the sizes of the mesh do not count.
    pub(super) fn is_same_as(&self, earlier: &Self) -> bool {
        match (&self.source, &earlier.source) {
            (None, None) => self.name == earlier.name,
            (Some(ours), Some(theirs)) => {
                let _mode = irc_runtime::keep_subnormals();
                ours == theirs || self.compare((ours, theirs), earlier).unwrap_or(false)
            }
            _ => false,
        }
    }

    pub(super) fn check_carries(&self, earlier: &Self) -> Result<()> {
        match (&self.carries, &earlier.carries) {
            (Some(ours), Some(theirs)) if ours != theirs => {
                let message =
                    format!("the restart is of a job that carried {theirs:?}, not {ours:?}");
                Err(Error::new(message).with_help("give the same --carry at each start"))
            }
            _ => Ok(()),
        }
    }

    fn compare(&self, (ours, theirs): (&Source, &Source), earlier: &Self) -> Result<bool> {
        let ours = Parsed::new(&self.name, &ours.text, &ours.sizes)?;
        let theirs = Parsed::new(&earlier.name, &theirs.text, &theirs.sizes)?;
        let graph = |program: &Parsed| program.module(ours.mesh()).map(|it: Module| it.graph);
        Ok(graph(&ours)? == graph(&theirs)?)
    }

    /// Such as `"heat.json" with n=256`.
    pub(super) fn describe(&self) -> String {
        let sizes = self.source.iter().flat_map(|source| &source.sizes);
        let sizes: Vec<_> = sizes
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        match sizes.is_empty() {
            true => format!("{:?}", self.name),
            false => format!("{:?} with {}", self.name, sizes.join(",")),
        }
    }
}
