//! Why do two outputs differ?

mod causes;
pub(crate) mod comparison;
mod heads;
mod side;

use engine::{Engine, Error, Origin, Prompt, Purpose, Row, Setting};

use self::comparison::{Comparison, Explanation};
use self::side::Observed;
use crate::errors::Result;
use crate::setup::Setup;

const DEFAULT_TOKENS: i64 = 64;

/// A comparison of what set-up A generates with another output, B.
pub struct Diff {
    /// A.
    pub setup: Setup,
    /// It may be left to B, if that is a record.
    pub prompt: Option<String>,
    /// B.
    pub other: Other,
}

/// Side B of a comparison.
pub enum Other {
    /// What this generates.
    Setup {
        /// Without a model or an adapter, it has A's model.
        setup: Box<Setup>,
        /// In place of A's.
        prompt: Option<String>,
    },
    /// A record with log-probabilities, from runner or from `scripts/record_transformers.py`.
    Record {
        /// What errors call it.
        name: String,
        /// Its JSON.
        text: String,
    },
}

impl Diff {
    /// Runs both sides, and then looks for the change to A that gives B's output.
    pub fn run(self) -> Result<Explanation> {
        let Self { setup, prompt, other } = self;
        match other {
            Other::Record { name, text } => {
                if let Some(b) = heads::Read::parse(&text) {
                    return heads::against_record(&load(&setup)?, prompt, &b);
                }
                let b = Observed::parse(&text, &name)?;
                let engine = load(&setup)?;
                let row = row_for_a(prompt, &engine, Some(&b))?;
                let a = Observed::generate(&engine, row.clone())?.with_candidates(&engine)?;
                Comparison { engine, other: None, row, a, b }.explain()
            }
            Other::Setup { setup: setup_of_b, prompt: prompt_of_b } => {
                let engine = load(&setup)?;
                let other = load(&setup_of_b.or_model_of(&setup))?;
                if let Some(text) = &prompt
                    && engine.purpose_of(&Row::text(text))? != Purpose::Generate
                {
                    return heads::against_engine(&engine, text, &other, prompt_of_b.as_ref().unwrap_or(text));
                }
                let row = row_for_a(prompt, &engine, None)?;
                let mut row_of_b = row.clone();
                if let Some(text) = prompt_of_b {
                    row_of_b.prompt = Prompt::Text(text);
                }
                if other.settings().origin(Setting::NPredict) != Origin::Default {
                    row_of_b.settings.n_predict = None;
                }
                let a = Observed::generate(&engine, row.clone())?.with_candidates(&engine)?;
                let b = Observed::generate(&other, row_of_b)?.with_candidates(&other)?;
                Comparison { engine, other: Some(other), row, a, b }.explain()
            }
        }
    }
}

fn load(setup: &Setup) -> Result<Engine> {
    let given = setup.settings.given();
    if given.has(Setting::Continuations) || given.needing_record().is_some_and(|setting| setting != Setting::Logprobs) {
        return Err(Error::setting(
            "diff compares generations, and has no use for {continuations}, {top_logprobs} or {prompt_logprobs}",
        ));
    }
    setup.load()
}

/// What is left open of the prompt, the length and the seed comes from B's record, if there is one.
fn row_for_a(prompt: Option<String>, engine: &Engine, recorded: Option<&Observed>) -> Result<Row> {
    let mut row = Row::new(match (prompt.or_else(|| recorded?.prompt.clone()), recorded) {
        (Some(text), _) => Prompt::Text(text),
        (None, Some(b)) => Prompt::Tokens(b.prompt_tokens.clone()),
        (None, None) => return Err(Error::setting("no {prompt} was given")),
    });
    row.purpose = Some(Purpose::Generate);
    let stated = |setting: Setting| recorded?.settings.get(setting.name())?.as_i64();
    if engine.settings().origin(Setting::NPredict) == Origin::Default {
        let length = recorded.map_or(DEFAULT_TOKENS, |b| b.tokens.len() as i64);
        row.settings.n_predict = Some(stated(Setting::NPredict).unwrap_or(length));
    }
    row.fallback_seed = Some(stated(Setting::Seed).unwrap_or(0).max(0) as u32);
    Ok(row)
}
