//! What one set-up's answers are, and what holds each to the right one.

use std::sync::Arc;

use engine::{AdapterChoice, Engine, Error, Purpose, Row};
use eval::Kind;
use graph::Model;
use serde_json::Value;

use super::grading::{Grading, Outputs, grade_number};
use super::options::Evaluation;
use super::outcome::Outcome;
use super::retrieval::{Index, embedding_in, similarity};
use super::survey::Survey;
use crate::errors::Result;

pub enum Judge {
    /// The text that is generated, or the likeliest of some labels.
    Generated(Option<Vec<String>>),
    Classified(Grading),
    /// How alike the embeddings of a pair's two texts are.
    Likeness(Arc<Model>),
    /// The passages that an embedding finds. They are embedded only when the set-up's turn comes.
    Search(Arc<Model>, Option<Index>),
}

impl Judge {
    pub fn new(
        engine: &Engine,
        adapters: &Option<Vec<AdapterChoice>>,
        evaluation: &Evaluation,
        survey: &Survey,
    ) -> Result<Self> {
        let mut row = Row::text("");
        row.adapters = adapters.clone();
        let model = engine.model_with(adapters.as_deref())?;
        let head = model.head();
        // A generator's settings may be complete only with a row's.
        let generates = model.check_generates().is_ok() && engine.settings().given().embedding != Some(true);
        match if generates { Purpose::Generate } else { engine.purpose_of(&row)? } {
            Purpose::Generate => Ok(Self::Generated(survey.labels()?)),
            Purpose::Embed if evaluation.labels.is_some() => Err(Error::setting("an embedder has no use for {labels}")),
            Purpose::Embed if survey.are_scored_pairs => Ok(Self::Likeness(model)),
            Purpose::Embed => Ok(Self::Search(model, None)),
            purpose => {
                let outputs = Outputs {
                    names: &head.labels,
                    is_multi_label: head.is_multi_label,
                    is_regression: head.is_regression,
                };
                Grading::new(purpose, outputs, evaluation.labels.as_ref(), &survey.classes).map(Self::Classified)
            }
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Generated(None) => Kind::Texts,
            Self::Generated(Some(_)) => Kind::Labels,
            Self::Classified(grading) => grading.kind,
            Self::Likeness(_) => Kind::Numbers,
            Self::Search(..) => Kind::Rankings,
        }
    }

    /// Those that a generator chooses among.
    pub fn choices(&self) -> Option<&[String]> {
        if let Self::Generated(labels) = self { labels.as_deref() } else { None }
    }

    pub fn labels(&self) -> &[String] {
        if let Self::Classified(grading) = self { &grading.names } else { self.choices().unwrap_or_default() }
    }

    /// Completes what became of a row. For a pair's likeness, `second` is the record of its second text.
    pub fn grade(&self, Outcome { answer, record }: &mut Outcome, second: Option<&Value>) -> Result<()> {
        match self {
            Self::Classified(grading) => return grading.grade(answer, record),
            Self::Likeness(model) => {
                let both = embedding_in(record).zip(second.and_then(embedding_in));
                answer.is_cut_off = false;
                return grade_number(answer, both.map(|(a, b)| similarity(model.head(), &a, &b)), None);
            }
            Self::Search(model, index) => index.iter().for_each(|index| index.grade(model.head(), answer, record)),
            Self::Generated(_) => {}
        }
        Ok(())
    }
}
