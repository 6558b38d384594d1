//! Marian's and M2M-100's tokenizers: a SentencePiece model cuts the text, and a separate vocabulary numbers the pieces.

use gguf::{Metadata, Strings};

use crate::merge::merge;
use crate::normalizer::{Normalizer, Spaces};
use crate::sentencepiece::{SPACE, rank_of_score};
use crate::unigram::Lattice;
use crate::vocabulary::{Index, Vocabulary, keys};
use crate::{Error, Token};

/// Whether a text is a model's input or its output.
#[derive(Clone, Copy)]
pub(crate) enum Side {
    Source,
    Target,
}

pub(crate) struct Mapped {
    source: Cutter,
    /// Marian has another model for the language of its outputs.
    target: Option<Cutter>,
    normalizer: Normalizer,
    /// Marian's texts may begin with the output's language, as in `>>fra<<`.
    is_marian: bool,
    unknown: Token,
}

/// A SentencePiece model.
struct Cutter {
    /// The vocabulary may lack some, and have others.
    pieces: Index,
    scores: Vec<f32>,
    /// `None` for a BPE model.
    lattice: Option<Lattice>,
}

impl Cutter {
    fn load(metadata: &Metadata, [pieces_key, scores_key]: [&str; 2]) -> Result<Self, Error> {
        let pieces: &Strings = metadata.require(pieces_key)?;
        let scores: Vec<f32> = metadata.require(scores_key)?;
        if scores.len() != pieces.len() {
            return Err(Error::Vocabulary(format!("{scores_key} does not match {pieces_key}")));
        }
        let is_bpe: bool = metadata.require(keys::SOURCE_IS_BPE)?;
        let lattice = (!is_bpe).then(|| Lattice::new(pieces, scores.iter().copied()));
        Ok(Self { pieces: Index::new(pieces.clone()), scores, lattice })
    }
}

impl Mapped {
    pub fn load(metadata: &Metadata, vocabulary: &Vocabulary, is_marian: bool) -> Result<Self, Error> {
        let mut target = None;
        if metadata.get::<&Strings>(keys::TARGET_PIECES)?.is_some() {
            target = Some(Cutter::load(metadata, [keys::TARGET_PIECES, keys::TARGET_SCORES])?);
        }
        Ok(Self {
            source: Cutter::load(metadata, [keys::SOURCE_PIECES, keys::SOURCE_SCORES])?,
            target,
            normalizer: Normalizer::load(metadata, Spaces::Keep)?,
            is_marian,
            unknown: vocabulary.require_unknown()?,
        })
    }

    pub fn encode(
        &self,
        vocabulary: &Vocabulary,
        mut text: &str,
        side: Side,
        out: &mut Vec<Token>,
    ) -> Result<(), Error> {
        let cutter = match side {
            Side::Target if self.is_marian => self.target.as_ref().ok_or(Error::NoTargetTokenizer)?,
            _ => &self.source,
        };
        let token_of = |piece: &str| vocabulary.pieces.find(piece).unwrap_or(self.unknown);
        if self.is_marian
            && text.starts_with(">>")
            && let Some(end) = text.find("<<")
        {
            let (language, rest) = text.split_at(end + 2);
            out.push(token_of(language));
            text = rest;
        }
        let score_of = |piece: &str| cutter.pieces.find(piece).map(|index| cutter.scores[index as usize]);
        for word in self.normalizer.apply(text)?.split(' ').filter(|word| !word.is_empty()) {
            let word = [SPACE, word].concat();
            let pieces = match &cutter.lattice {
                Some(lattice) => lattice.best_split(&word, score_of),
                None => merge(&word, |pair, _| score_of(pair).map(rank_of_score)),
            };
            // A run of characters that the model does not know is one piece.
            let runs = pieces.chunk_by(|left, right| score_of(left).is_none() && score_of(right).is_none());
            out.extend(runs.map(|run| token_of(&run.concat())));
        }
        Ok(())
    }
}
