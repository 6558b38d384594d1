//! The steps around a tokenizer's model, run by the `tokenizers` library, which knows where each token came from.
//!
//! The model itself stays ours, because the library's would take up to a second to build at every start.

use gguf::Metadata;
use serde::Deserialize;
use serde_json::json;
use tokenizers::models::wordlevel::WordLevel;
use tokenizers::{
    AddedToken, AddedVocabulary, Encoding, NormalizerWrapper, OffsetType, PostProcessorWrapper, PreTokenizer,
    PreTokenizerWrapper,
};

use crate::sentencepiece::SPACE;
use crate::vocabulary::{Kind, Vocabulary, keys};
use crate::{Error, Token};

/// The parts of tokenizer.json that [`keys::STEPS`] holds, and three of the tokenizer's settings.
#[derive(Deserialize)]
struct Stored {
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    post_processor: Option<PostProcessorWrapper>,
    /// The added tokens that are looked for once the text has been normalised.
    #[serde(default)]
    normalized: Vec<Token>,
    #[serde(default)]
    has_types: bool,
    max_length: Option<usize>,
    #[serde(default)]
    truncates_left: bool,
}

/// What [`Steps`] are made from. Making them takes a few milliseconds, which a text generator never spends.
pub(crate) struct Description {
    json: String,
    /// The added tokens that swallow white space on the left, and on the right.
    stripping: [Vec<Token>; 2],
}

impl Description {
    /// `None` if the file has none, and none is implied.
    pub fn of(metadata: &Metadata, vocabulary: &Vocabulary, frame: [&[Token]; 2]) -> Result<Option<Self>, Error> {
        let json = match (metadata.get::<&str>(keys::STEPS)?, frame) {
            (Some(stored), _) => stored.into(),
            (None, [&[first], &[last]]) if metadata.get("tokenizer.ggml.model")? == Some("bert") => {
                let has_capitals = vocabulary.pieces.find(&format!("{SPACE}A")).is_some();
                let lowercase = metadata.get("tokenizer.ggml.normalizer.lowercase")?.unwrap_or(!has_capitals);
                let strip_accents: Option<bool> = metadata.get("tokenizer.ggml.normalizer.strip_accents")?;
                let normalizer = json!({"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
                    "lowercase": lowercase, "strip_accents": strip_accents});
                let frame = json!({"type": "BertProcessing", "cls": ["", first], "sep": ["", last]});
                let words = json!({"type": "BertPreTokenizer"});
                json!({"normalizer": normalizer, "pre_tokenizer": words, "post_processor": frame, "has_types": true})
                    .to_string()
            }
            (None, _) => return Ok(None),
        };
        let listed = |key| Ok::<_, Error>(metadata.get(key)?.unwrap_or_default());
        Ok(Some(Self { json, stripping: [listed(keys::STRIP_LEFT)?, listed(keys::STRIP_RIGHT)?] }))
    }
}

pub(crate) struct Steps {
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    pub post_processor: Option<PostProcessorWrapper>,
    /// With the special tokens, and without them.
    added: [AddedVocabulary; 2],
    pub has_types: bool,
    pub max_length: Option<usize>,
    pub truncates_left: bool,
}

/// The library panics on some damaged steps.
pub(crate) fn guarded<T>(work: impl FnOnce() -> tokenizers::Result<T>) -> Result<T, Error> {
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    let result = result.unwrap_or_else(|_| Err("they are damaged".into()));
    result.map_err(|error| Error::Vocabulary(format!("its steps cannot be run: {error}")))
}

impl Steps {
    pub fn new(description: &Description, vocabulary: &Vocabulary) -> Result<Self, Error> {
        guarded(|| {
            let Stored { normalizer, pre_tokenizer, post_processor, normalized, has_types, max_length, truncates_left } =
                serde_json::from_str(&description.json)?;
            let [left, right] = &description.stripping;
            let mut tokens = Vec::new();
            for (id, kind) in (0..).zip(&vocabulary.kinds) {
                if matches!(kind, Kind::Control | Kind::Unknown | Kind::UserDefined) {
                    let token = AddedToken::from(vocabulary.piece(id), *kind != Kind::UserDefined);
                    let token = token.lstrip(left.contains(&id)).rstrip(right.contains(&id));
                    tokens.push((token.normalized(normalized.contains(&id)), id));
                }
            }
            // The library asks a model for the id of each.
            let ids = tokens.iter().map(|(token, id)| (token.content.clone(), *id));
            let model = WordLevel::builder().vocab(ids.collect()).build()?;
            let mut added = AddedVocabulary::new();
            added.add_tokens(tokens.into_iter().map(|(token, _)| token), &model, normalizer.as_ref())?;
            let mut as_text = added.clone();
            as_text.set_encode_special_tokens(true);
            let added = [added, as_text];
            Ok(Self { normalizer, pre_tokenizer, post_processor, added, has_types, max_length, truncates_left })
        })
    }

    /// The tokens of `text`, with nothing around them. `cut` gives a word's tokens, each with the bytes that it takes.
    pub fn run(
        &self,
        text: &str,
        parse_special: bool,
        offsets: OffsetType,
        cut: impl Fn(&str) -> Vec<(Token, usize)>,
    ) -> Result<Encoding, Error> {
        guarded(|| {
            let added = &self.added[usize::from(!parse_special)];
            let mut words = added.extract_and_normalize(self.normalizer.as_ref(), text);
            if let Some(pre_tokenizer) = &self.pre_tokenizer {
                pre_tokenizer.pre_tokenize(&mut words)?;
            }
            words.tokenize(|word| {
                let (word, mut end) = (word.get(), 0);
                let place = |(token, bytes): (Token, usize)| {
                    end += bytes;
                    let (from, to) = (word.floor_char_boundary(end - bytes), word.ceil_char_boundary(end));
                    // The last step takes the spaces in a token's text off its place.
                    let text = if matches!(offsets, OffsetType::None) { "" } else { &word[from..to] };
                    tokenizers::Token::new(token, text.into(), (from, to))
                };
                Ok(cut(word).into_iter().map(place).collect())
            })?;
            words.into_encoding(None, 0, offsets)
        })
    }
}
