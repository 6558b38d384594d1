//! Values with a syntax of their own. A row may give one as its flag's text, or in the natural JSON.

use std::str::FromStr;

use decode::EarlyStopping;
use sampler::{DolaLayers, Stage};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

/// Another library's defaults.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Preset {
    /// A bare call of `generate()`, with the model's generation_config.json.
    Transformers,
}

/// Where speculation's guesses come from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Spec {
    /// Whichever guesses pay.
    Auto,
    /// No guesses.
    None,
    /// What followed the latest tokens before.
    Lookup,
    /// Lookahead decoding.
    Lookahead,
    /// The draft model.
    Draft,
}

/// The chat template's `enable_thinking`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reasoning {
    /// True.
    On,
    /// False.
    Off,
    /// Left to the template.
    Auto,
}

/// The chat template's `reasoning_effort`, in the words of OpenAI's API.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names are all that is known of them")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
    Max,
}

/// A value with the text that it was parsed from, which is what records hold.
#[derive(Clone, Debug)]
pub struct WithText<T> {
    pub(crate) value: T,
    text: String,
}

/// DoLa's early layers: `low`, `high` or a list such as `6,20`.
pub type Dola = WithText<DolaLayers>;
/// When a beam search stops: `true`, `false` or `never`.
pub type Stopping = WithText<EarlyStopping>;
/// The steps of sampling in their order, such as `top_k;temperature`.
pub type Stages = WithText<Vec<Stage>>;
/// Lookahead's window width, n-gram length and number of candidates, such as `1,3,1`.
pub type Lookahead = WithText<[usize; 3]>;
/// A token and what is added to its logit, such as `15043+1` or `2-inf`.
pub type Bias = WithText<(u32, f32)>;

impl<T> Serialize for WithText<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de, T> Deserialize<'de> for WithText<T>
where
    Self: FromStr<Err = String>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        as_text(&Value::deserialize(deserializer)?).parse().map_err(D::Error::custom)
    }
}

/// A list as a flag would spell it.
fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

impl FromStr for Dola {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let value = text.parse().map_err(|error: sampler::Error| error.to_string())?;
        Ok(Self { value, text: text.into() })
    }
}

impl Stopping {
    pub(super) fn heuristic() -> Self {
        Self { value: EarlyStopping::Heuristic, text: "false".into() }
    }
}

impl FromStr for Stopping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let value = match text.to_lowercase().as_str() {
            "true" => EarlyStopping::AtOnce,
            "false" => EarlyStopping::Heuristic,
            "never" => EarlyStopping::Never,
            _ => return Err("not true, false or never".into()),
        };
        Ok(Self { value, text: text.into() })
    }
}

impl Stages {
    pub(super) fn of(stages: &[Stage]) -> Self {
        let names: Vec<_> = stages.iter().map(|stage| as_text(&json!(stage))).collect();
        Self { value: stages.into(), text: names.join(";") }
    }
}

impl FromStr for Stages {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut value = Vec::new();
        for name in text.split([';', ',']).filter(|name| !name.is_empty()) {
            value.push(Stage::deserialize(json!(name.trim().replace('-', "_"))).map_err(|error| error.to_string())?);
        }
        Ok(Self { value, text: text.into() })
    }
}

impl Lookahead {
    /// The most tokens that it adds to a pass.
    pub fn guesses(&self) -> usize {
        let [window, ngram, candidates] = self.value;
        (window + candidates) * ngram
    }

    pub(super) fn smallest() -> Self {
        Self { value: [1, 3, 1], text: "1,3,1".into() }
    }
}

impl FromStr for Lookahead {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers: Vec<_> = text.split(',').map(|number| number.trim().parse()).collect();
        let [Ok(window @ 1..=64), Ok(ngram @ 3..=16), Ok(candidates @ 1..=64)] = numbers[..] else {
            return Err("not W,N,G with W and G from 1 to 64 and N from 3 to 16".into());
        };
        Ok(Self { value: [window, ngram, candidates], text: text.into() })
    }
}

impl FromStr for Bias {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (token, bias) = text.split_at(text.find(['+', '-']).unwrap_or(0));
        match (token.parse(), bias.parse::<f32>()) {
            (Ok(token), Ok(bias)) if bias.abs() <= 1e6 || bias == f32::NEG_INFINITY => {
                Ok(Self { value: (token, bias), text: text.into() })
            }
            _ => Err("not a token id and a signed bias, as in 15043+1 or 2-inf".into()),
        }
    }
}

/// A JSON schema, or a string that holds one.
pub(super) fn schema(value: &Value) -> Result<Value, String> {
    let Value::String(text) = value else { return Ok(value.clone()) };
    match serde_json::from_str(text) {
        Ok(Value::Null) => Err("null, not a JSON object".into()),
        Ok(inner) => schema(&inner),
        Err(error) => Err(format!("not valid JSON: {error}")),
    }
}

/// Data sets hold JSON as text where its shape differs from row to row, and an empty text where there is none.
pub(super) fn object(value: &Value) -> Result<Value, String> {
    match value {
        Value::String(text) if text.trim().is_empty() => Ok(Value::Null),
        Value::String(text) => text::json::parse(text.as_bytes()).map_err(|error| format!("not valid JSON: {error}")),
        other => Ok(other.clone()),
    }
}

pub(super) fn tools(value: &Value) -> Result<Value, String> {
    object(value).map(|tools| if tools.is_null() { json!([]) } else { tools })
}

pub(super) fn tool_choice(value: &Value) -> Result<Value, String> {
    if value.as_str().is_some_and(|text| text.starts_with('{')) { object(value) } else { Ok(value.clone()) }
}

/// A flag gives it as text.
pub(super) fn boolean(value: &Value) -> Result<Value, String> {
    Ok(value.as_str().and_then(|text| text.parse::<bool>().ok()).map_or_else(|| value.clone(), Value::from))
}

/// Also takes `{"15043": 1}` and `[[15043, 1]]`, as servers do.
pub(super) fn biases(value: &Value) -> Result<Value, String> {
    let join = |token: String, bias: &Value| {
        Value::from(format!("{token}+{}", as_text(bias)).replace("+false", "-inf").replace("+-", "-"))
    };
    let spell = |item: &Value| match item.as_array().map(Vec::as_slice) {
        Some([token, bias]) => join(as_text(token), bias),
        _ => item.clone(),
    };
    Ok(match value {
        Value::Object(entries) => entries.iter().map(|(token, bias)| join(token.clone(), bias)).collect(),
        Value::Array(items) => items.iter().map(spell).collect(),
        one => one.clone(),
    })
}
