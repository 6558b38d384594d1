//! The figures that sum a set-up up.

use std::str::FromStr;

/// What a set-up's answers are.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Kind {
    /// Generated texts.
    Texts,
    /// One of some labels.
    Labels,
    /// Any number of labels, or of entities.
    Sets,
    /// Scores.
    Numbers,
    /// The passages that a search finds.
    Rankings,
}

impl Kind {
    /// What people call such answers.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Texts => "generated answers",
            Self::Labels => "labels",
            Self::Sets => "entities or sets of labels",
            Self::Numbers => "numbers",
            Self::Rankings => "retrieval",
        }
    }

    /// The figure by which the best checkpoint is chosen.
    pub(crate) fn headline(self) -> Metric {
        match self {
            Self::Texts | Self::Labels => Metric::Accuracy,
            Self::Sets => Metric::F1,
            Self::Numbers => Metric::Rmse,
            Self::Rankings => Metric::NdcgAt10,
        }
    }

    /// The figure that is a mean over the rows, beside the accuracy.
    pub(crate) fn mean_of_rows(self) -> Option<Metric> {
        match self {
            Self::Texts => Some(Metric::RougeL),
            Self::Numbers => Some(Metric::Mae),
            Self::Rankings => Some(Metric::NdcgAt10),
            Self::Labels | Self::Sets => None,
        }
    }
}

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
    /// Over all entities or labels that were given, the share that is right.
    Precision,
    /// Over all that are right, the share that was given.
    Recall,
    /// The harmonic mean of those two.
    F1,
    /// The root of the mean squared error of a score.
    Rmse,
    /// Its mean absolute error.
    Mae,
    /// Its correlation with the right ones.
    Pearson,
    /// The correlation of their ranks.
    Spearman,
    /// The share of a query's right passages that are among its first ten, as a mean over the queries.
    RecallAt10,
    /// The normalised discounted cumulative gain of those ten, as a mean over the queries.
    NdcgAt10,
}

impl Metric {
    pub(crate) const ALL: [Self; 18] = [
        Self::Accuracy,
        Self::MacroF1,
        Self::ExactMatch,
        Self::Chrf,
        Self::RougeL,
        Self::JsonValid,
        Self::RightTool,
        Self::RightArguments,
        Self::Precision,
        Self::Recall,
        Self::F1,
        Self::Rmse,
        Self::Mae,
        Self::Pearson,
        Self::Spearman,
        Self::RecallAt10,
        Self::NdcgAt10,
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
            Self::Precision => "precision",
            Self::Recall => "recall",
            Self::F1 => "f1",
            Self::Rmse => "rmse",
            Self::Mae => "mae",
            Self::Pearson => "pearson",
            Self::Spearman => "spearman",
            Self::RecallAt10 => "recall_at_10",
            Self::NdcgAt10 => "ndcg_at_10",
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
            Self::F1 => "F1",
            Self::Rmse => "RMSE",
            Self::Mae => "MAE",
            Self::Pearson => "Pearson",
            Self::Spearman => "Spearman",
            Self::RecallAt10 => "recall@10",
            Self::NdcgAt10 => "nDCG@10",
            Self::Precision | Self::Recall | Self::Loss => self.key(),
        }
    }

    /// Whether answers of this `kind` can have it.
    pub fn applies(self, kind: Kind) -> bool {
        match self {
            Self::Accuracy => kind != Kind::Numbers,
            Self::Loss => matches!(kind, Kind::Texts | Kind::Labels),
            Self::MacroF1 => kind == Kind::Labels,
            Self::Precision | Self::Recall | Self::F1 => kind == Kind::Sets,
            Self::Rmse | Self::Mae | Self::Pearson | Self::Spearman => kind == Kind::Numbers,
            Self::RecallAt10 | Self::NdcgAt10 => matches!(kind, Kind::Numbers | Kind::Rankings),
            _ => kind == Kind::Texts,
        }
    }

    /// Whether less of it is better. Such a figure has no upper end.
    pub fn is_an_error(self) -> bool {
        matches!(self, Self::Loss | Self::Rmse | Self::Mae)
    }

    pub(crate) fn show(self, value: Option<f64>) -> String {
        let decimals = if self == Self::Chrf { 1 } else { 3 };
        value.map_or("-".into(), |value| format!("{value:.decimals$}"))
    }
}

impl FromStr for Metric {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let key = name.trim().to_lowercase().replace('-', "_").replace('@', "_at_");
        let found = Self::ALL.into_iter().find(|metric| metric.key() == key);
        found.ok_or_else(|| format!("{name:?} is not one of {}", Self::ALL.map(Self::key).join(", ")))
    }
}
