//! What an evaluation is asked to do.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use dataset::{Answers, Reading};
use engine::Access;
use eval::Metric;

use super::contender::Contender;

/// How often each set-up is right on some rows, and which differences are more than noise.
#[derive(Default)]
#[non_exhaustive]
pub struct Evaluation {
    /// The rows with their right answers: a file or a folder, as for a [`Batch`](crate::Batch).
    pub data: PathBuf,
    /// What the report calls them, if not by that path.
    pub data_name: Option<String>,
    /// How to read them.
    pub reading: Reading,
    /// The column of right answers; by default `completion`, or the last of `messages`.
    pub expect: Option<String>,
    /// What to choose the likeliest of, instead of generating. For a classifier, the names of labels that have none.
    pub labels: Option<Labels>,
    /// For embedders, passages to search beside the right answers: the lines of a `.txt` file, or some rows' `text`.
    pub corpus: Option<PathBuf>,
    /// The others are compared with the first.
    pub contenders: Vec<Contender>,
    /// Only so many of the first rows count.
    pub limit: Option<NonZeroUsize>,
    /// A column for each of whose values the figures are given too.
    pub group_by: Option<String>,
    /// How much worse than the first set-up another may be.
    pub margins: Vec<Bound>,
    /// What no set-up should be below. Of a training run, only the best checkpoint is held to bounds and margins.
    pub min: Vec<Bound>,
    /// What none should be above.
    pub max: Vec<Bound>,
    /// Where to keep each set-up's record for each row.
    pub output: Option<PathBuf>,
    /// Whether to replace that file if it exists.
    pub overwrite: bool,
    /// If there are any, only these fields of each record and these columns of its row are kept.
    pub fields: Vec<String>,
    /// Where [`Findings::write_page`](crate::Findings::write_page) puts the report as HTML.
    pub page: Option<PathBuf>,
    /// The command line that the page shows.
    pub command: Option<String>,
    /// Its observer and its ledger serve all set-ups.
    pub access: Access,
}

impl Evaluation {
    /// For the rows in `data`, with no set-up yet.
    pub fn new(data: impl Into<PathBuf>) -> Self {
        Self { data: data.into(), ..Self::default() }
    }

    pub(super) fn answers(&self) -> Answers {
        self.expect.clone().map_or(Answers::AsInTraining, Answers::Under)
    }
}

/// The answers that a set-up chooses among.
#[derive(Clone, Debug, PartialEq)]
pub enum Labels {
    /// The values that the right answers have.
    Auto,
    /// These.
    Listed(Vec<String>),
}

/// A limit on a figure, written as `accuracy=0.9`.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    /// Which figure.
    pub metric: Metric,
    /// The limit.
    pub value: f64,
}

impl FromStr for Bound {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, number) = text.split_once('=').ok_or("not METRIC=X, such as accuracy=0.9")?;
        let value = number.trim().parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0);
        let bound = Self { metric: name.parse()?, value: value.ok_or("the bound is not a number of 0 or more")? };
        if bound.value > 1.0 && bound.metric != Metric::Chrf && !bound.metric.is_an_error() {
            return Err(format!("{} runs from 0 to 1", bound.metric.key()));
        }
        Ok(bound)
    }
}
