//! Whole texts, which one pass reads for a vector or for labels.

use std::ops::Range;

use kernels::Pool;

use crate::head_config::{Pooling, Purpose};
use crate::layers::pool_into;
use crate::lowering::whole_texts;
use crate::model::BALANCED;
use crate::pass::{Lowered, Sight};
use crate::{Adapters, Error, Model, Token};

/// A text, and what is wanted for it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reading {
    /// Its tokens.
    pub tokens: Vec<Token>,
    /// For each, which text of a pair it belongs to. Those that have none belong to the first.
    pub types: Vec<Token>,
    /// The model's own, or [`Purpose::Embed`], which any model can serve.
    pub purpose: Purpose,
    /// For an embedding, in place of the model's own.
    pub pooling: Option<Pooling>,
    /// How many of the first tokens pooling leaves out.
    pub skipped: usize,
}

impl Reading {
    /// With the model's own pooling, over all tokens.
    pub fn new(tokens: Vec<Token>, purpose: Purpose) -> Self {
        Self { tokens, types: Vec::new(), purpose, pooling: None, skipped: 0 }
    }
}

/// One text of a pass. Its model is the pass's own, or a variant with another head.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    /// The model whose head it goes through.
    pub model: &'a Model,
    /// Its adapters.
    pub adapters: &'a Adapters,
    /// What it is.
    pub reading: &'a Reading,
}

impl Text<'_> {
    /// Refuses what would otherwise fail a whole pass.
    pub fn check(&self) -> Result<(), Error> {
        let Self { model, reading, .. } = self;
        let size = model.vocabulary_size();
        if let Some(&token) = reading.tokens.iter().find(|&&token| token as usize >= size) {
            return Err(Error::Token { token, size });
        }
        let head = model.head();
        let types = model.network.stack.token_types.as_ref().map_or(usize::MAX, |table| table.vocabulary());
        let problem = match reading.purpose {
            _ if model.is_balanced() => BALANCED,
            _ if reading.tokens.len() <= reading.skipped => "the text has no tokens",
            _ if reading.types.iter().any(|&kind| kind as usize >= types) => "the model has no token type for a pair",
            Purpose::Embed if reading.pooling.is_some() && head.pooling.len() > 1 && !head.dense.is_empty() => {
                "the model's dense layers take several kinds of pooling at once"
            }
            purpose if purpose == Purpose::Embed || head.purpose == Some(purpose) => {
                return model.check_length(reading.tokens.len());
            }
            _ => "the model has no head for this",
        };
        Err(Error::Config(problem.into()))
    }

    /// Whether only the first of two stacks reads it.
    pub(crate) fn ends_at_encoder(&self) -> bool {
        self.model.has_encoder() && self.reading.purpose != Purpose::Classify
    }

    fn poolings(&self) -> &[Pooling] {
        match (&self.reading.pooling, &self.model.head().pooling[..]) {
            _ if self.reading.purpose != Purpose::Embed => &[Pooling::Mean],
            (Some(given), _) => std::slice::from_ref(given),
            (None, []) if self.model.network.stack.is_causal && !self.model.has_encoder() => &[Pooling::Last],
            (None, []) => &[Pooling::Mean],
            (None, own) => own,
        }
    }

    /// The tokens whose final states are needed.
    fn needed(&self) -> Range<usize> {
        let Reading { tokens, skipped, purpose, .. } = self.reading;
        match (purpose, self.poolings()) {
            (Purpose::Classify, _) => self.model.readout.classified(tokens),
            (Purpose::Embed, [Pooling::Cls]) => *skipped..skipped + 1,
            (Purpose::Embed, [Pooling::Last]) => tokens.len() - 1..tokens.len(),
            _ => *skipped..tokens.len(),
        }
    }

    /// Appends what its head takes to `out`, and gives the number of those rows.
    fn pool(&self, states: &[f32], out: &mut Vec<f32>) -> usize {
        if self.reading.purpose == Purpose::Tag {
            out.extend(states);
            return self.needed().len();
        }
        for &pooling in self.poolings() {
            pool_into(out, pooling, states, self.model.width(), self.needed().start);
        }
        1
    }
}

/// The rows of `texts`, all of which the same stacks of `body` read. They borrow only what `adapters_of` gives.
pub(crate) fn lower<'a, 'text>(
    body: &Model,
    texts: &[Text<'text>],
    adapters_of: impl Fn(&Text<'text>) -> &'a Adapters,
) -> [Lowered<'a>; 2] {
    let ends_at_encoder = texts[0].ends_at_encoder();
    // A classifier's decoder reads the text again, one place later.
    let again = |text: &Text| match body.decoder_start().filter(|_| !ends_at_encoder) {
        Some(start) => [&[start], &text.reading.tokens[..text.reading.tokens.len() - 1]].concat(),
        None => Vec::new(),
    };
    let repeats: Vec<_> = texts.iter().map(again).collect();
    let sides = texts.iter().zip(&repeats).map(|(text, again)| {
        let tokens = &text.reading.tokens[..];
        (if body.has_encoder() { [tokens, again] } else { [&[], tokens] }, adapters_of(text))
    });
    let mut both = whole_texts(&body.network, &sides.collect::<Vec<_>>());
    let last = &mut both[usize::from(!ends_at_encoder)];
    last.outputs.clear();
    for (text, run) in texts.iter().zip(&last.runs) {
        last.outputs.extend(text.needed().map(|token| run.rows.start + token));
        last.types[run.rows.clone()].iter_mut().zip(&text.reading.types).for_each(|(own, given)| *own = *given);
    }
    let views = last.outputs.iter().filter_map(|&row| last.source.views.get(row).copied()).collect();
    let source = Sight { slots: last.source.slots.clone(), views };
    last.of_outputs = Some(Lowered { source, ..Lowered::default() }.into());
    both
}

/// Each text's result, from the final `states` of the rows that [`lower`] has asked for.
pub(crate) fn finish(pool: &Pool, texts: &[Text], mut states: &[f32]) -> Vec<Vec<f32>> {
    let mut results = Vec::new();
    let have_one_head = |a: &Text, b: &Text| {
        std::ptr::eq(a.model, b.model) && a.reading.purpose == b.reading.purpose && a.poolings() == b.poolings()
    };
    for alike in texts.chunk_by(have_one_head) {
        let Text { model, reading, .. } = alike[0];
        let (mut rows, mut adapters, mut counts) = (Vec::new(), Vec::new(), Vec::new());
        for text in alike {
            let own = states.split_off(..text.needed().len() * model.width()).expect("each text has its states");
            adapters.resize(adapters.len() + *counts.push_mut(text.pool(own, &mut rows)), text.adapters);
        }
        let total = adapters.len();
        if model.head().purpose == Some(reading.purpose) {
            let width = rows.len() / total;
            rows = model.readout.apply(pool, rows, width, adapters);
        }
        let mut values = rows.iter().copied();
        results.extend(counts.into_iter().map(|count| values.by_ref().take(count * rows.len() / total).collect()));
    }
    results
}
