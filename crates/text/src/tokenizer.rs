//! Finds added tokens, hands the text between them to the model, and frames the result.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use gguf::{Metadata, Strings};
use tokenizers::OffsetType;

use crate::added::AddedTokens;
use crate::bpe::Bpe;
use crate::end_tokens::usual_end_tokens;
use crate::mapped::{Mapped, Side};
use crate::sentencepiece::{Follows, SPACE, SentencePiece};
use crate::steps::{Description, Steps};
use crate::unigram::Unigram;
use crate::vocabulary::{Kind, Vocabulary, keys};
use crate::wordpiece::WordPiece;
use crate::{Error, Token};

enum Model {
    Bpe(Bpe),
    SentencePiece(SentencePiece),
    Unigram(Unigram),
    Mapped(Mapped),
    WordPiece(WordPiece),
}

impl Model {
    fn normalize<'a>(&self, text: &'a str) -> Result<Cow<'a, str>, Error> {
        Ok(match self {
            Self::Bpe(model) => model.normalize(text),
            Self::Unigram(Unigram { normalizer, .. })
            | Self::SentencePiece(SentencePiece { normalizer: Some(normalizer), .. }) => normalizer.apply(text)?.into(),
            Self::SentencePiece(_) | Self::Mapped(_) | Self::WordPiece(_) => text.into(),
        })
    }

    /// The tokens of a word that the library's steps have spelled, each with the bytes that it takes of it.
    fn cut(&self, vocabulary: &Vocabulary, word: &str) -> Vec<(Token, usize)> {
        match self {
            Self::Bpe(model) => model.cut(vocabulary, word),
            Self::SentencePiece(model) => model.cut(vocabulary, word),
            Self::Unigram(model) => model.cut(vocabulary, word),
            Self::WordPiece(model) => model.cut(vocabulary, word),
            Self::Mapped(_) => unreachable!("such a tokenizer has no steps"),
        }
    }
}

/// The added tokens of a tokenizer that finds some of them only once the text has been normalised.
struct Stages {
    before_normalizing: AddedTokens,
    after_normalizing: AddedTokens,
}

impl Stages {
    fn load(metadata: &Metadata, vocabulary: &Vocabulary, model: &Model) -> Result<Option<Self>, Error> {
        let mut normalized: Vec<Token> = metadata.get(keys::NORMALIZED)?.unwrap_or_default();
        if normalized.is_empty() {
            return Ok(None);
        }
        normalized.sort_unstable();
        let piece_if = |token, is_normalized| {
            if normalized.binary_search(&token).is_ok() == is_normalized { vocabulary.piece(token) } else { "" }
        };
        Ok(Some(Self {
            before_normalizing: AddedTokens::spelled(metadata, vocabulary, |token| Ok(piece_if(token, false).into()))?,
            after_normalizing: AddedTokens::spelled(metadata, vocabulary, |token| {
                model.normalize(piece_if(token, true))
            })?,
        }))
    }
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
    /// For a whole prompt.
    pub const PROMPT: Self = Self { bos: true, eos: true, parse_special: true };
}

/// Turns text into tokens, and tokens into bytes.
pub struct Tokenizer {
    vocabulary: Vocabulary,
    model: Model,
    pub(crate) added: AddedTokens,
    stages: Option<Stages>,
    unembedded: Strings,
    bos: Option<Token>,
    eos: Option<Token>,
    padding: Option<Token>,
    /// What goes before a text, and after it.
    pub(crate) prefix: Vec<Token>,
    pub(crate) suffix: Vec<Token>,
    /// What goes between the texts of a pair, unless the steps say.
    pub(crate) between: Vec<Token>,
    steps: Option<(Description, OnceLock<Steps>)>,
    follows_steps: bool,
    pub(crate) languages: Vec<Token>,
    end_tokens: Vec<Token>,
}

impl Tokenizer {
    /// The tokenizer that a GGUF file's metadata describes.
    pub fn load(metadata: &Metadata) -> Result<Self, Error> {
        let vocabulary = Vocabulary::load(metadata)?;
        let (model, usual_bos, usual_eos) = match metadata.require("tokenizer.ggml.model")? {
            "gpt2" => (Model::Bpe(Bpe::load(metadata, &vocabulary)?), None, None),
            name @ ("llama" | "gemma4" | "nllb") => {
                (Model::SentencePiece(SentencePiece::load(metadata, &vocabulary, name)?), Some(1), Some(2))
            }
            name @ ("marian" | "m2m100") => {
                (Model::Mapped(Mapped::load(metadata, &vocabulary, name == "marian")?), None, None)
            }
            "t5" => (Model::Unigram(Unigram::load(metadata, &vocabulary)?), None, Some(1)),
            "bert" => {
                let [first, last] = ["[CLS]", "[SEP]"].map(|piece| vocabulary.pieces.find(piece));
                (Model::WordPiece(WordPiece::load(metadata, &vocabulary)?), first, last)
            }
            other => return Err(Error::Model(other.into())),
        };
        let id = |name: &str, usual: Option<Token>| {
            let key = format!("tokenizer.ggml.{name}_token_id");
            metadata.get(&key)?.or(usual).map(|token| vocabulary.checked(&key, token)).transpose()
        };
        let bos = id("bos", usual_bos)?;
        let is_wordpiece = matches!(model, Model::WordPiece(_));
        let eos = if is_wordpiece { id("seperator", usual_eos)? } else { id("eos", usual_eos)? };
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

        let usually_wants_bos = match &model {
            Model::Bpe(bpe) => bpe.pre_tokenizer.keeps_whole_words() && bos.is_some(),
            other => matches!(other, Model::SentencePiece(_)),
        };
        let wants_bos = is_wordpiece || metadata.get("tokenizer.ggml.add_bos_token")?.unwrap_or(usually_wants_bos);
        let wants_eos =
            is_wordpiece || metadata.get("tokenizer.ggml.add_eos_token")?.unwrap_or(matches!(model, Model::Unigram(_)));
        let frame = |key: &str, is_wanted: bool, usual: Option<Token>| match metadata.get::<Vec<Token>>(key)? {
            _ if !is_wanted => Ok(Vec::new()),
            Some(listed) => listed.into_iter().map(|token| vocabulary.checked(key, token)).collect(),
            None => {
                let missing = || Error::Vocabulary("it asks for a BOS or EOS token, but gives no id for it".into());
                Ok(vec![usual.ok_or_else(missing)?])
            }
        };
        let [prefix, suffix] = [frame(keys::PREFIX, wants_bos, bos)?, frame(keys::SUFFIX, wants_eos, eos)?];
        let between = match metadata.get("general.architecture")? {
            Some("bert") => suffix.repeat(2),
            Some("modern-bert") => suffix.clone(),
            _ => [&suffix[..], &prefix].concat(),
        };
        let steps = Description::of(metadata, &vocabulary, [&prefix, &suffix])?;
        let steps = steps.filter(|_| !matches!(model, Model::Mapped(_)));
        if is_wordpiece && steps.is_none() {
            return Err(Error::Vocabulary(format!("it lacks {}", keys::STEPS)));
        }
        Ok(Self {
            follows_steps: steps.is_some() && (is_wordpiece || metadata.get(keys::FOLLOWS_STEPS)? == Some(true)),
            steps: steps.map(|description| (description, OnceLock::new())),
            added: AddedTokens::load(metadata, &vocabulary)?,
            stages: Stages::load(metadata, &vocabulary, &model)?,
            unembedded: metadata.get::<&Strings>(keys::UNEMBEDDED)?.cloned().unwrap_or_default(),
            prefix,
            suffix,
            between,
            languages: metadata.get(keys::LANGUAGES)?.unwrap_or_default(),
            // Old files write -1 for none.
            padding: id("padding", None).ok().flatten(),
            vocabulary,
            model,
            bos,
            eos,
            end_tokens,
        })
    }

    /// The tokens of `text`.
    pub fn encode(&self, text: &str, encoding: Encoding) -> Result<Vec<Token>, Error> {
        self.encode_except(text, encoding, Side::Source, |_| false)
    }

    /// `None` if the file has none.
    pub(crate) fn steps(&self) -> Result<Option<&Steps>, Error> {
        let Some((description, made)) = &self.steps else { return Ok(None) };
        if made.get().is_none() {
            // Another thread may have been quicker.
            let _ = made.set(Steps::new(description, &self.vocabulary)?);
        }
        Ok(made.get())
    }

    pub(crate) fn run_steps(
        &self,
        steps: &Steps,
        text: &str,
        parse_special: bool,
        offsets: OffsetType,
    ) -> Result<tokenizers::Encoding, Error> {
        self.check_is_embedded(text, parse_special)?;
        steps.run(text, parse_special, offsets, |word| self.model.cut(&self.vocabulary, word))
    }

    fn check_is_embedded(&self, text: &str, parse_special: bool) -> Result<(), Error> {
        match self.unembedded.iter().find(|token| parse_special && text.contains(token)) {
            Some(token) => Err(Error::Unembedded(token.into())),
            None => Ok(()),
        }
    }

    fn framed(&self, mut tokens: Vec<Token>, encoding: Encoding) -> Vec<Token> {
        if encoding.bos && !tokens.starts_with(&self.prefix) {
            tokens.splice(..0, self.prefix.iter().copied());
        }
        if encoding.eos {
            tokens.extend(&self.suffix);
        }
        tokens
    }

    /// Encodes `text`, in which the spelling of an added token stays text if `stays_text` says so of its place.
    pub(crate) fn encode_except(
        &self,
        text: &str,
        encoding: Encoding,
        side: Side,
        stays_text: impl Fn(&Range<usize>) -> bool,
    ) -> Result<Vec<Token>, Error> {
        if self.follows_steps
            && let Some(steps) = self.steps()?
        {
            let bare = self.run_steps(steps, text, encoding.parse_special, OffsetType::None)?;
            return Ok(self.framed(bare.get_ids().into(), encoding));
        }
        self.check_is_embedded(text, encoding.parse_special)?;
        let is_wanted =
            |token, span: &Range<usize>| (encoding.parse_special || !self.is_special(token)) && !stays_text(span);
        // Places in the text are lost in normalising it, so if any must stay text, all tokens are found before.
        let stages = self.stages.as_ref().filter(|_| self.added.spellings(text).all(|(_, span)| !stays_text(&span)));
        let mut tokens = Vec::new();
        let encode_stretch = |stretch: &str, mut follows: Follows, tokens: &mut Vec<Token>| {
            let stretch = self.model.normalize(stretch)?;
            let is_wanted = |token, _: &Range<usize>| encoding.parse_special || !self.is_special(token);
            let mut start = 0;
            for found in stages.map_or(Vec::new(), |stages| stages.after_normalizing.find(&stretch, is_wanted)) {
                self.encode_plain(&stretch[start..found.span.start], follows, side, tokens)?;
                tokens.push(found.token);
                start = found.span.end;
                follows = Follows::Token;
            }
            self.encode_plain(&stretch[start..], follows, side, tokens)
        };
        let mut start = 0;
        let mut follows = Follows::Nothing;
        for found in stages.map_or(&self.added, |stages| &stages.before_normalizing).find(text, is_wanted) {
            let before = &text[start..found.span.start];
            // The token took the text's own space, and the one that is put in front is still there.
            let leaves_a_space =
                found.continues_word && follows != Follows::SpacedToken && text[start..].starts_with(' ');
            if before.is_empty() && leaves_a_space {
                encode_stretch(" ", Follows::SpacedToken, &mut tokens)?;
            }
            encode_stretch(before, follows, &mut tokens)?;
            tokens.push(found.token);
            start = found.span.end;
            follows = if found.continues_word { Follows::SpacedToken } else { Follows::Token };
        }
        encode_stretch(&text[start..], follows, &mut tokens)?;
        Ok(self.framed(tokens, encoding))
    }

    /// `text` has been normalised, and holds no added token.
    fn encode_plain(&self, text: &str, follows: Follows, side: Side, out: &mut Vec<Token>) -> Result<(), Error> {
        match &self.model {
            _ if text.is_empty() => {}
            Model::Bpe(model) => model.encode(&self.vocabulary, text, out),
            Model::SentencePiece(model) => model.encode(&self.vocabulary, text, follows, out),
            Model::Mapped(model) => model.encode(&self.vocabulary, text, side, out)?,
            Model::Unigram(model) => model.encode(&self.vocabulary, text, follows, out),
            Model::WordPiece(_) => unreachable!("it follows its steps"),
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

    /// A token's id and its text for people to read, with bytes that are not whole characters escaped.
    pub fn show(&self, token: Token) -> String {
        let escaped =
            |chunk: std::str::Utf8Chunk| format!("{}{}", chunk.valid().escape_debug(), chunk.invalid().escape_ascii());
        format!("{token:>6} \"{}\"", self.bytes(token).utf8_chunks().map(escaped).collect::<String>())
    }

    /// Whether the token is left out of text unless special tokens are asked for.
    pub fn is_special(&self, token: Token) -> bool {
        matches!(self.vocabulary.kinds.get(token as usize), Some(Kind::Control | Kind::Unknown))
    }

    /// Whether encoding puts a space before a text, which decoding a whole text should take off.
    pub fn adds_space(&self) -> bool {
        match &self.model {
            Model::Bpe(_) => false,
            Model::Mapped(_) | Model::WordPiece(_) => true,
            Model::SentencePiece(model) => model.adds_space(),
            Model::Unigram(model) => model.adds_space,
        }
    }

    /// The number of tokens.
    pub fn size(&self) -> usize {
        self.vocabulary.kinds.len()
    }

    /// The token that begins a text.
    pub fn bos(&self) -> Option<Token> {
        self.bos
    }

    /// The token that ends a text.
    pub fn eos(&self) -> Option<Token> {
        self.eos
    }

    /// The token for what the vocabulary cannot spell.
    pub fn unknown(&self) -> Option<Token> {
        self.vocabulary.unknown()
    }

    /// The padding token.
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

    /// What the file lacked, and what was put in its place. Users should see these.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.restored_sentinels() > 0 {
            let count = self.restored_sentinels();
            notes.push(format!("restored {count} <extra_id_N> tokens that this file stores as [PAD] padding"));
        }
        if let Model::Bpe(Bpe { guessed_name: Some(name), .. }) = &self.model {
            notes.push(format!(
                "the file names no pre-tokenizer, and its vocabulary suggests {name}; if the model has another, set \
                 override_kv to tokenizer.ggml.pre=str:NAME"
            ));
        }
        notes
    }
}
