//! Short ways to make the engine's errors.

use engine::{Error, Message};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns an [`Error::Input`] with this text.
macro_rules! refuse {
    ($($words:tt)*) => {
        return Err(engine::Error::Input(format!($($words)*)))
    };
}

/// An error that is known only by its text.
pub(crate) fn input(problem: impl ToString) -> Error {
    Error::Input(problem.to_string())
}

pub(crate) trait Context<T> {
    /// Has an error begin with what was being done.
    fn context<S: ToString>(self, describe: impl FnOnce() -> S) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<S: ToString>(self, describe: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|cause| Error::Context { context: Message::plain(describe()), cause: Box::new(cause.into()) })
    }
}
