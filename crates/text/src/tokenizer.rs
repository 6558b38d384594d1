//! Finds added tokens, hands the text between them to the model, and frames the result.

use aho_corasick::{AhoCorasick, MatchKind};
use gguf::Metadata;

use crate::bpe::Bpe;
use crate::sentencepiece::{SPACE, SentencePiece};
use crate::unigram::Unigram;
use crate::vocabulary::{Kind, Vocabulary, keys};
use crate::{Error, Token};

enum Model {
    Bpe(Bpe),
    SentencePiece(SentencePiece),
    Unigram(Unigram),
}

/// How to encode.
#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    /// Start with BOS, exactly once, if the model wants it.
    pub bos: bool,
    /// End with EOS if the model wants it, as T5 does.
    pub eos: bool,
    /// Read the text of a special token as that token.
    pub parse_special: bool,
}

impl Encoding {
    pub const PROMPT: Self = Self { bos: true, eos: true, parse_special: true };
}

pub struct Tokenizer {
    vocabulary: Vocabulary,
    model: Model,
    added: Vec<Token>,
    added_finder: AhoCorasick,
    /// Added tokens that swallow the white space on their left, and on their right.
    strippers: [Vec<Token>; 2],
    bos: Option<Token>,
    eos: Option<Token>,
    padding: Option<Token>,
    wants_bos: bool,
    wants_eos: bool,
    end_tokens: Vec<Token>,
}

impl Tokenizer {
    pub fn load(metadata: &Metadata) -> Result<Self, Error> {
        let vocabulary = Vocabulary::load(metadata)?;
        let (model, usual_bos, usual_eos) = match metadata.require("tokenizer.ggml.model")? {
            "gpt2" => (Model::Bpe(Bpe::load(metadata)?), None, None),
            "llama" => (Model::SentencePiece(SentencePiece::load(metadata, &vocabulary)?), Some(1), Some(2)),
            "t5" => (Model::Unigram(Unigram::load(metadata, &vocabulary)?), None, Some(1)),
            other => return Err(Error::Model(other.into())),
        };
        let id = |name: &str, usual: Option<Token>| {
            let key = format!("tokenizer.ggml.{name}_token_id");
            metadata.get(&key)?.or(usual).map(|token| vocabulary.checked(&key, token)).transpose()
        };
        let (bos, eos) = (id("bos", usual_bos)?, id("eos", usual_eos)?);
        let mut end_tokens: Vec<_> =
            match metadata.get::<Vec<Token>>(keys::END_TOKENS)?.filter(|listed| !listed.is_empty()) {
                Some(listed) => listed
                    .into_iter()
                    .map(|token| vocabulary.checked(keys::END_TOKENS, token))
                    .collect::<Result<_, _>>()?,
                None => [eos, id("eot", None)?, id("eom", None)?]
                    .into_iter()
                    .flatten()
                    .chain(usual_end_tokens(metadata, &vocabulary, eos)?)
                    .collect(),
            };
        end_tokens.sort_unstable();
        end_tokens.dedup();

        let is_added = |&token: &Token| {
            matches!(vocabulary.kinds[token as usize], Kind::Control | Kind::UserDefined | Kind::Unknown)
                && !vocabulary.piece(token).is_empty()
        };
        let added: Vec<_> = (0..vocabulary.kinds.len() as Token).filter(is_added).collect();
        let added_finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(added.iter().map(|&token| vocabulary.piece(token)));
        let usually_wants_bos = match &model {
            Model::Bpe(bpe) => bpe.pre_tokenizer.keeps_whole_words() && bos.is_some(),
            other => matches!(other, Model::SentencePiece(_)),
        };
        let wants_bos = metadata.get("tokenizer.ggml.add_bos_token")?.unwrap_or(usually_wants_bos);
        let wants_eos = metadata.get("tokenizer.ggml.add_eos_token")?.unwrap_or(matches!(model, Model::Unigram(_)));
        if wants_bos && bos.is_none() || wants_eos && eos.is_none() {
            return Err(Error::Vocabulary("it asks for a BOS or EOS token, but gives no id for it".into()));
        }
        Ok(Self {
            added_finder: added_finder.map_err(|error| Error::Vocabulary(error.to_string()))?,
            strippers: [
                metadata.get(keys::STRIP_LEFT)?.unwrap_or_default(),
                metadata.get(keys::STRIP_RIGHT)?.unwrap_or_default(),
            ],
            // Old files write -1 for none.
            padding: id("padding", None).ok().flatten(),
            vocabulary,
            model,
            added,
            bos,
            eos,
            wants_bos,
            wants_eos,
            end_tokens,
        })
    }

    pub fn encode(&self, text: &str, encoding: Encoding) -> Result<Vec<Token>, Error> {
        let (mut tokens, mut start) = (Vec::new(), 0);
        for found in self.added_finder.find_iter(text) {
            let token = self.added[found.pattern()];
            if found.start() < start || self.is_special(token) && !encoding.parse_special {
                continue;
            }
            let (before, after) = (&text[start..found.start()], &text[found.end()..]);
            let [left, right] = self.strippers.each_ref().map(|strippers| strippers.contains(&token));
            self.encode_plain(if left { before.trim_end() } else { before }, start == 0, &mut tokens)?;
            tokens.push(token);
            start = text.len() - if right { after.trim_start() } else { after }.len();
        }
        self.encode_plain(&text[start..], start == 0, &mut tokens)?;
        if let Some(bos) = self.bos.filter(|bos| self.wants_bos && encoding.bos && tokens.first() != Some(bos)) {
            tokens.insert(0, bos);
        }
        tokens.extend(self.eos.filter(|_| self.wants_eos && encoding.eos));
        Ok(tokens)
    }

    fn encode_plain(&self, text: &str, is_first: bool, out: &mut Vec<Token>) -> Result<(), Error> {
        match &self.model {
            _ if text.is_empty() => {}
            Model::Bpe(model) => model.encode(&self.vocabulary, text, out),
            Model::SentencePiece(model) => model.encode(&self.vocabulary, text, is_first, out),
            Model::Unigram(model) => model.encode(&self.vocabulary, text, out)?,
        }
        Ok(())
    }

    /// The text of a token, which need not be whole characters. Padding beyond the real vocabulary has none.
    pub fn bytes(&self, token: Token) -> Vec<u8> {
        let (Some(piece), Some(kind)) = (self.piece(token), self.vocabulary.kinds.get(token as usize)) else {
            return Vec::new();
        };
        match (kind, &self.model) {
            (Kind::Unused, _) => Vec::new(),
            (Kind::Byte, _) => piece.get(3..5).and_then(|hex| u8::from_str_radix(hex, 16).ok()).into_iter().collect(),
            (Kind::Normal, Model::Bpe(_)) => Bpe::decode(piece),
            (Kind::Control | Kind::Unknown, _) | (_, Model::Bpe(_)) => piece.into(),
            _ => piece.replace(SPACE, " ").into(),
        }
    }

    /// A token as the vocabulary spells it.
    pub fn piece(&self, token: Token) -> Option<&str> {
        ((token as usize) < self.size()).then(|| self.vocabulary.piece(token))
    }

    /// Whether the token is left out of text unless special tokens are asked for.
    pub fn is_special(&self, token: Token) -> bool {
        matches!(self.vocabulary.kinds.get(token as usize), Some(Kind::Control | Kind::Unknown))
    }

    /// Whether encoding puts a space before a text, which decoding a whole text should take off.
    pub fn adds_space(&self) -> bool {
        match &self.model {
            Model::Bpe(_) => false,
            Model::SentencePiece(model) => model.adds_space(),
            Model::Unigram(model) => model.adds_space,
        }
    }

    pub fn size(&self) -> usize {
        self.vocabulary.kinds.len()
    }

    pub fn bos(&self) -> Option<Token> {
        self.bos
    }

    pub fn eos(&self) -> Option<Token> {
        self.eos
    }

    pub fn unknown(&self) -> Option<Token> {
        self.vocabulary.unknown()
    }

    pub fn padding(&self) -> Option<Token> {
        self.padding
    }

    /// The tokens that end generation, in ascending order.
    pub fn end_tokens(&self) -> &[Token] {
        &self.end_tokens
    }

    /// How many `<extra_id_N>` tokens the file had lost.
    pub fn restored_sentinels(&self) -> usize {
        self.vocabulary.restored_sentinels
    }
}

/// llama.cpp's converter keeps one of a model's end tokens. These are the others in each chat family's
/// generation_config.json.
fn usual_end_tokens(metadata: &Metadata, vocabulary: &Vocabulary, eos: Option<Token>) -> Result<Vec<Token>, Error> {
    let mut names = vec!["<|im_end|>", "<|eot_id|>"];
    match eos.map(|eos| vocabulary.piece(eos)) {
        Some("<|eot_id|>") => names.extend(["<|end_of_text|>", "<|eom_id|>"]),
        Some("<|im_end|>") if metadata.get("tokenizer.ggml.pre")? == Some("qwen2") => names.push("<|endoftext|>"),
        _ => {}
    }
    Ok(names.into_iter().filter_map(|name| vocabulary.pieces.find(name)).collect())
}
