//! How a library tells its front end what is going on.

/// Work that may take a while.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Task<'a> {
    /// Downloading the file of this name.
    Download(&'a str),
    /// Converting the model or the adapter of this name.
    Convert(&'a str),
}

/// Hears of notes and progress, from any thread. `()` ignores them all.
pub trait Observer: Send + Sync {
    /// Something that a user should know, as one line.
    fn note(&self, _line: &str) {}

    /// A task has begun. It has ended when the result is dropped.
    fn begin(&self, _task: Task) -> Box<dyn Progress> {
        Box::new(())
    }
}

/// The progress of one task.
pub trait Progress: Send + Sync {
    /// `done` bytes are done, of `total` if that is known.
    fn update(&self, _done: u64, _total: Option<u64>) {}

    /// Whether a conversion should be given up.
    fn is_cancelled(&self) -> bool {
        false
    }
}

impl Observer for () {}

impl Progress for () {}
