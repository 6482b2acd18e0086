//! Errors, and the places in a user's source that they point at.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A place in a program file or in the Rust source that was traced. Lines and columns count from 1;
/// line 0 is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SourceLoc {
    pub file: Arc<str>,
    pub line: u32,
    pub column: u32,
}

impl SourceLoc {
    pub fn is_known(&self) -> bool {
        self.line > 0
    }
}

impl fmt::Display for SourceLoc {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_known() {
            write!(f, "{}:{}:{}", self.file, self.line, self.column)
        } else {
            f.write_str("?")
        }
    }
}

/// Whose fault an [`Error`] is, and so what a caller can do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The program, its data or an option is wrong.
    Invalid,
    /// The program makes sense, but irc cannot run it, or it passes one of irc's limits.
    Unsupported,
    OutOfMemory,
    /// A device, its driver, MPI, a file system or a tool failed or is missing.
    Device,
    /// A fault in irc.
    Internal,
}

/// What went wrong, where in the user's program, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    loc: Option<SourceLoc>,
    help: Option<String>,
}

/// A result whose failure is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An [invalid](ErrorKind::Invalid) input, with no place yet.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            kind: ErrorKind::Invalid,
            message: message.into(),
            loc: None,
            help: None,
        }
    }

    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(message).with_kind(ErrorKind::Unsupported)
    }

    pub fn out_of_memory(message: impl Into<String>) -> Self {
        Self::new(message).with_kind(ErrorKind::OutOfMemory)
    }

    pub fn device(message: impl Into<String>) -> Self {
        Self::new(message).with_kind(ErrorKind::Device)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(message).into_internal()
    }

    /// The same error, where only irc can have caused it.
    pub fn into_internal(self) -> Self {
        self.with_kind(ErrorKind::Internal)
            .with_help("this is a fault in irc, not in the program")
    }

    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }

    /// Gives the error a place, unless it has one: the innermost place is the most exact.
    pub fn at(mut self, loc: &SourceLoc) -> Self {
        self.loc = self.loc.or_else(|| loc.is_known().then(|| loc.clone()));
        self
    }

    /// Puts `subject: ` before the message.
    pub fn context(mut self, subject: impl fmt::Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    /// Adds advice on what to do.
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause, without the place or the advice.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The place in the user's program, if there is one.
    pub fn loc(&self) -> Option<&SourceLoc> {
        self.loc.as_ref()
    }

    /// The advice, if there is any.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(loc) = &self.loc {
            write!(f, "{loc}: ")?;
        }
        f.write_str(&self.message)?;
        self.help
            .iter()
            .try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

impl std::error::Error for Error {}

/// Returns an [`Error`] with a formatted message. A kind may come first, as in
/// `bail!(Unsupported: "no {what}")`.
#[macro_export]
macro_rules! bail {
    ($kind:ident: $($message:tt)+) => {
        return Err($crate::Error::new(format!($($message)+)).with_kind($crate::ErrorKind::$kind))
    };
    ($($message:tt)+) => { return Err($crate::Error::new(format!($($message)+))) };
}

/// As [`bail`], unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => { if !$condition { $crate::bail!($($message)+) } };
}
