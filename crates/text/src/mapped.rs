//! Marian's and M2M-100's tokenizers: a SentencePiece model cuts the text, and a separate vocabulary numbers the pieces.

use gguf::{Metadata, Strings};

use crate::merge::merge;
use crate::normalizer::{Normalizer, Spaces};
use crate::sentencepiece::{SPACE, rank_of_score};
use crate::unigram::Lattice;
use crate::vocabulary::{Index, Vocabulary, keys};
use crate::{Error, Token};

pub(crate) struct Mapped {
    /// The SentencePiece model's own. The vocabulary may lack some, and have others that only outputs use.
    pieces: Index,
    scores: Vec<f32>,
    /// `None` for a BPE model.
    lattice: Option<Lattice>,
    normalizer: Normalizer,
    /// Whether a text may begin with the output's language, as in `>>fra<<`.
    takes_language: bool,
    unknown: Token,
}

impl Mapped {
    pub fn load(metadata: &Metadata, vocabulary: &Vocabulary, takes_language: bool) -> Result<Self, Error> {
        let pieces: &Strings = metadata.require(keys::SOURCE_PIECES)?;
        let scores: Vec<f32> = metadata.require(keys::SOURCE_SCORES)?;
        if scores.len() != pieces.len() {
            return Err(Error::Vocabulary("its source scores do not match its source pieces".into()));
        }
        let is_bpe: bool = metadata.require(keys::SOURCE_IS_BPE)?;
        Ok(Self {
            lattice: (!is_bpe).then(|| Lattice::new(pieces, scores.iter().copied())),
            pieces: Index::new(pieces.clone()),
            scores,
            normalizer: Normalizer::load(metadata, Spaces::Keep)?,
            takes_language,
            unknown: vocabulary.require_unknown()?,
        })
    }

    pub fn encode(&self, vocabulary: &Vocabulary, mut text: &str, out: &mut Vec<Token>) -> Result<(), Error> {
        let token_of = |piece: &str| vocabulary.pieces.find(piece).unwrap_or(self.unknown);
        if self.takes_language
            && text.starts_with(">>")
            && let Some(end) = text.find("<<")
        {
            let (language, rest) = text.split_at(end + 2);
            out.push(token_of(language));
            text = rest;
        }
        let score_of = |piece: &str| self.pieces.find(piece).map(|index| self.scores[index as usize]);
        for word in self.normalizer.apply(text)?.split(' ').filter(|word| !word.is_empty()) {
            let word = [SPACE, word].concat();
            let pieces = match &self.lattice {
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
