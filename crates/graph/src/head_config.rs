//! What a model gives for a text, if that is not more text.

use std::collections::BTreeMap;

use gguf::names::HEAD_CONFIG;
use gguf::{Metadata, Strings};
use serde::{Deserialize, Serialize};

use crate::{Error, Token};

/// What a model is for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Purpose {
    /// It writes text.
    Generate,
    /// It gives a vector for a text.
    Embed,
    /// It gives a logit for each of some labels, for a text or a pair.
    Classify,
    /// It gives those for each token.
    Tag,
}

impl Purpose {
    /// What people call such a model, with its article.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Generate => "a text generator",
            Self::Embed => "an embedder",
            Self::Classify => "a classifier",
            Self::Tag => "a token classifier",
        }
    }
}

/// How the states of some tokens become one vector.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pooling {
    /// Their mean.
    Mean,
    /// The first.
    Cls,
    /// The last.
    #[serde(alias = "lasttoken")]
    Last,
    /// The largest value in each place.
    Max,
    /// Their sum, over the root of their number.
    MeanSqrtLenTokens,
    /// A mean in which each counts as much as its position.
    #[serde(rename = "weightedmean")]
    WeightedMean,
}

/// What follows a dense layer of a head.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the function of that name")]
pub enum Nonlinearity {
    Identity,
    Tanh,
    Relu,
    Gelu,
    Silu,
}

/// All that a file says of a head beside its tensors. It is stored, so its fields keep their names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct HeadConfig {
    /// `None` if the file has no such head.
    pub purpose: Option<Purpose>,
    /// The most tokens of a text, if that is not what the tokenizer says.
    pub max_tokens: Option<usize>,
    /// A classifier's labels, in the order of its logits.
    pub labels: Vec<String>,
    /// Whether a text can have any number of them.
    pub is_multi_label: bool,
    /// Whether its outputs are values, and no logits.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_regression: bool,
    /// The token that a classifier on a decoder passes over at the end of a text.
    pub padding: Option<Token>,
    /// An embedder's ways of pooling, whose results stand side by side.
    pub pooling: Vec<Pooling>,
    /// One for each of its dense layers.
    pub dense: Vec<Nonlinearity>,
    /// Whether its vectors then get the length 1.
    pub normalizes: bool,
    /// How many of their values are kept after that.
    pub dimensions: Option<usize>,
    /// The texts that can go before a text, by name.
    pub prompts: BTreeMap<String, String>,
    /// The name of the one that does so by default.
    pub default_prompt: Option<String>,
    /// Whether pooling leaves that prompt's tokens out.
    pub skips_prompt: bool,
    /// Whether a text is a user's message for the chat template, and the prompt a system message.
    pub is_chat: bool,
    /// Whether texts are put in lower case.
    pub lowercases: bool,
    /// How two vectors are compared, in sentence-transformers' words, if that is not by their cosine.
    pub similarity: Option<String>,
}

impl HeadConfig {
    /// That of a model or an adapter, from our own key or else from llama.cpp's.
    pub fn read(metadata: &Metadata) -> Result<Self, Error> {
        if let Some(text) = metadata.get::<&str>(HEAD_CONFIG)? {
            return serde_json::from_str(text).map_err(|error| Error::Config(format!("{HEAD_CONFIG}: {error}")));
        }
        let architecture = metadata.architecture()?;
        let labels = metadata.get::<&Strings>(&format!("{architecture}.classifier.output_labels"))?;
        let embedder = |pooling| Self::embedder(vec![pooling], true);
        Ok(match metadata.get::<u32>(&format!("{architecture}.pooling_type"))? {
            None | Some(0) if labels.is_none() => Self::default(),
            Some(1) => embedder(Pooling::Mean),
            Some(2) => embedder(Pooling::Cls),
            Some(3) => embedder(Pooling::Last),
            None | Some(0 | 4) => Self {
                purpose: Some(Purpose::Classify),
                labels: labels.iter().flat_map(|labels| labels.iter()).map(String::from).collect(),
                ..Self::default()
            },
            Some(other) => return Err(Error::Config(format!("the pooling_type {other} is not supported"))),
        })
    }

    /// For an embedder without dense layers. Without `pooling`, it has the usual one.
    pub fn embedder(pooling: Vec<Pooling>, normalizes: bool) -> Self {
        Self { purpose: Some(Purpose::Embed), pooling, normalizes, ..Self::default() }
    }

    /// Writes it, if it is that of a head.
    pub fn store(&self, metadata: &mut Metadata) {
        if self.purpose.is_some() {
            metadata.set(HEAD_CONFIG, serde_json::to_string(self).expect("its keys are strings").as_str());
        }
    }

    /// transformers' names for `count` labels that have none.
    pub fn numbered_labels(count: usize) -> Vec<String> {
        (0..count).map(|index| format!("LABEL_{index}")).collect()
    }
}
