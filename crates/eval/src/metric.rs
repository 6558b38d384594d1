//! The figures that sum a set-up up.

use std::str::FromStr;

/// One figure of a set-up.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Metric {
    /// The share of rows that are right, from 0 to 1. JSON is right if it has the same value.
    Accuracy,
    /// For labels, the mean of their F1 scores, as scikit-learn has it.
    MacroF1,
    /// The share of answers that are the right text, white space at its ends aside.
    ExactMatch,
    /// chrF over all rows, from 0 to 100, as sacrebleu has it.
    Chrf,
    /// The mean of the rows' ROUGE-L F-measures, over the rows whose right answer has words.
    RougeL,
    /// Where the right answer is JSON, the share of answers that are JSON too. Where it is a call, of those with a valid one.
    JsonValid,
    /// Where the right answer is a call, the share of answers that call the right tools and no others.
    RightTool,
    /// The share of those same answers that also give the right arguments.
    RightArguments,
    /// The mean of minus the log-probability, over all tokens of the right answers.
    Loss,
}

impl Metric {
    pub(crate) const ALL: [Self; 9] = [
        Self::Accuracy,
        Self::MacroF1,
        Self::ExactMatch,
        Self::Chrf,
        Self::RougeL,
        Self::JsonValid,
        Self::RightTool,
        Self::RightArguments,
        Self::Loss,
    ];

    /// Its key in JSON.
    pub fn key(self) -> &'static str {
        match self {
            Self::Accuracy => "accuracy",
            Self::MacroF1 => "macro_f1",
            Self::ExactMatch => "exact_match",
            Self::Chrf => "chrf",
            Self::RougeL => "rouge_l",
            Self::JsonValid => "json_valid",
            Self::RightTool => "right_tool",
            Self::RightArguments => "right_arguments",
            Self::Loss => "loss",
        }
    }

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Accuracy => "accuracy",
            Self::MacroF1 => "macro-F1",
            Self::ExactMatch => "exact",
            Self::Chrf => "chrF",
            Self::RougeL => "ROUGE-L",
            Self::JsonValid => "valid JSON",
            Self::RightTool => "right tool",
            Self::RightArguments => "right arguments",
            Self::Loss => "loss",
        }
    }

    /// Whether answers that are labels, or answers that are not, can have it.
    pub fn applies(self, has_labels: bool) -> bool {
        match self {
            Self::Accuracy | Self::Loss => true,
            Self::MacroF1 => has_labels,
            _ => !has_labels,
        }
    }

    pub(crate) fn show(self, value: Option<f64>) -> String {
        let decimals = if self == Self::Chrf { 1 } else { 3 };
        value.map_or("-".into(), |value| format!("{value:.decimals$}"))
    }
}

impl FromStr for Metric {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let key = name.trim().to_lowercase().replace('-', "_");
        let found = Self::ALL.into_iter().find(|metric| metric.key() == key);
        found.ok_or_else(|| format!("{name:?} is not one of {}", Self::ALL.map(Self::key).join(", ")))
    }
}
