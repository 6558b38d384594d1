//! What became of a case.

/// How a case ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// Its output is as expected.
    Passed,
    /// Its output is another.
    Failed,
    /// It has no output.
    Error,
}

/// What became of a case.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The case's.
    pub name: String,
    /// How it ended.
    pub verdict: Verdict,
    /// Why it did not pass, in lines.
    pub details: String,
    /// A paragraph for each of its expectations that an update has changed.
    pub changes: Vec<String>,
    /// How long it took.
    pub seconds: f64,
}
