//! Between text and tokens, from a GGUF file's metadata alone.

mod added;
mod bpe;
mod chat;
mod end_tokens;
mod jinja;
pub mod json;
mod languages;
mod literal;
mod mapped;
mod merge;
mod normalizer;
mod pretokenizer;
mod prompt_template;
mod python;
pub mod reply;
mod sandbox;
mod sentencepiece;
mod steps;
mod stream;
mod tokenizer;
mod unigram;
mod vocabulary;
mod whole;
mod wordpiece;

pub use chat::ChatTemplate;
pub use pretokenizer::{QWEN2 as QWEN2_PATTERN, QWEN35 as QWEN35_PATTERN, pre_tokenizer_for};
pub use prompt_template::PromptTemplate;
pub use sandbox::TemplateAllocator;
pub use stream::{Stop, TextOptions, TextStream};
pub use tokenizer::{Encoding, Tokenizer};
pub use vocabulary::{Kind, keys};
pub use whole::{Truncation, Whole};

/// A token's id in the vocabulary.
pub type Token = u32;

/// Reads a text file as UTF-8 without a byte-order mark, from UTF-8 or from marked UTF-16. Invalid UTF-8 is passed
/// on as it is, so that the caller can say where it is.
pub fn decoded(file: impl std::io::Read) -> impl std::io::Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)
}

/// Why a tokenizer or a chat template cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error(transparent)]
    File(#[from] gguf::Error),
    #[error("the tokenizer model {0:?} is not supported; gpt2, llama, gemma4, t5, bert, nllb, marian and m2m100 are")]
    Model(String),
    #[error("the pre-tokenizer {name:?} is not supported; these are: {known}")]
    PreTokenizer { name: String, known: String },
    #[error("the vocabulary is damaged: {0}")]
    Vocabulary(String),
    #[error("the text holds {0:?}, a token that was added to the tokenizer but has no embedding in the model")]
    Unembedded(String),
    #[error("the chat template failed: {0}")]
    Template(String),
    #[error("the tokenizer's response_template cannot be followed: {0}")]
    ResponseTemplate(String),
    #[error("the template failed: {0}")]
    PromptTemplate(String),
    #[error("{0}")]
    Language(String),
    #[error(
        "this Marian model was converted without a target.spm that is made like its source.spm, so no output can be scored"
    )]
    NoTargetTokenizer,
    #[error("this file does not say which characters a token stands for; convert the checkpoint again with runner")]
    NoPlaces,
}
