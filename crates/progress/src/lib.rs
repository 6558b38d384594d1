//! How a library tells its front end what is going on.

/// Work that may take a while.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Task<'a> {
    /// Downloading the file of this name.
    Download(&'a str),
    /// Converting the model or the adapter of this name.
    Convert(&'a str),
    /// Quantising a model on data. Its progress is in no unit that people know.
    Calibrate,
    /// Having a model write the text that it is calibrated on, in tokens.
    Compose,
    /// Running rows, for the set-up of this name if there are several.
    Rows(&'a str),
    /// Scoring the chunks of a text.
    Chunks,
    /// Preparing one row, which can take seconds. Nothing is half written meanwhile.
    Prepare,
    /// Writing a file that appears whole or not at all.
    Write,
}

/// Hears of notes and progress, from any thread. `()` ignores them all.
pub trait Observer: Send + Sync {
    /// Something that a user should know, as one line.
    fn note(&self, _line: &str) {}

    /// What its users call the setting or the option of this `name`, in notes and in the errors of records.
    fn spelling(&self, name: &str) -> String {
        name.into()
    }

    /// A task has begun. It has ended when the result is dropped.
    fn begin(&self, _task: Task) -> Box<dyn Progress> {
        Box::new(())
    }
}

/// The progress of one task.
pub trait Progress: Send + Sync {
    /// `done` bytes, rows or chunks are done, of `total` if that is known.
    fn update(&self, _done: u64, _total: Option<u64>) {}

    /// Whether it should be given up.
    fn is_cancelled(&self) -> bool {
        false
    }
}

impl Observer for () {}

impl Progress for () {}
