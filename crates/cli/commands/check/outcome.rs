//! What became of a case.

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Passed,
    Failed,
    Error,
}

pub struct Outcome {
    pub name: String,
    pub verdict: Verdict,
    pub details: String,
    pub seconds: f64,
}
