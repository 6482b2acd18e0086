//! The one error type of the public interface.

use std::fmt;
use std::panic::Location;

/// What went wrong, where in the traced source or the program file, and what to do about it.
///
/// It displays as `FILE:LINE:COLUMN: cause`, with any advice on a second line. `Debug` shows the
/// same, so that `main` can return it.
#[derive(Clone)]
pub struct Error(Box<irc_ir::Error>);

/// Whose fault an [`Error`] is, and so what a caller can do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The program, its data or an option is wrong.
    Invalid,
    /// The program makes sense, but irc cannot run it, or it passes one of irc's limits.
    Unsupported,
    /// A device has too little memory.
    OutOfMemory,
    /// A device, its driver, MPI, a file system or a tool failed or is missing.
    Device,
    /// A fault in irc.
    Internal,
}

/// A result whose failure is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Whose fault it is.
    pub fn kind(&self) -> ErrorKind {
        match self.0.kind() {
            irc_ir::ErrorKind::Invalid => ErrorKind::Invalid,
            irc_ir::ErrorKind::Unsupported => ErrorKind::Unsupported,
            irc_ir::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            irc_ir::ErrorKind::Device => ErrorKind::Device,
            irc_ir::ErrorKind::Internal => ErrorKind::Internal,
        }
    }

    /// The cause, without the place or the advice.
    pub fn message(&self) -> &str {
        self.0.message()
    }

    /// The file, line and column of the guilty op, if there is one. Lines and columns count from 1.
    pub fn location(&self) -> Option<(&str, u32, u32)> {
        self.0.loc().map(|loc| (&*loc.file, loc.line, loc.column))
    }

    /// The advice, if there is any.
    pub fn help(&self) -> Option<&str> {
        self.0.help()
    }

    pub(crate) fn as_ir(&self) -> &irc_ir::Error {
        &self.0
    }
}

#[doc(hidden)]
impl From<irc_ir::Error> for Error {
    fn from(error: irc_ir::Error) -> Self {
        Self(Box::new(error))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Something that stops nothing, but that the user may not have meant, from
/// [`CompilerBuilder::on_warning`](crate::CompilerBuilder::on_warning). It displays as an [`Error`]
/// does.
#[derive(Clone, Debug)]
pub struct Warning(pub(crate) Error);

impl Warning {
    /// The matter, without the place or the advice.
    pub fn message(&self) -> &str {
        self.0.message()
    }

    /// The file, line and column of the op that it is about, if there is one.
    pub fn location(&self) -> Option<(&str, u32, u32)> {
        self.0.location()
    }

    /// The advice, if there is any.
    pub fn help(&self) -> Option<&str> {
        self.0.help()
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// As [`irc_ir::ensure`], in a function that may return either error type.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            Err(irc_ir::Error::new(format!($($message)+)))?
        }
    };
}

pub(crate) use ensure;

/// The place of the outermost call in a chain of `#[track_caller]` functions.
#[track_caller]
pub(crate) fn caller() -> irc_ir::SourceLoc {
    place_of(Location::caller())
}

pub(crate) fn place_of(caller: &Location) -> irc_ir::SourceLoc {
    irc_ir::SourceLoc {
        file: caller.file().into(),
        line: caller.line(),
        column: caller.column(),
    }
}
