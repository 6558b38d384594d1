//! Values with a syntax of their own. A row may give one as its flag's text, or in the natural JSON.

use std::str::FromStr;

use clap::ValueEnum;
use decode::EarlyStopping;
use sampler::{DolaLayers, Stage};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    Transformers,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Spec {
    Auto,
    None,
    Lookup,
    Lookahead,
    Draft,
}

/// A list as a flag would spell it.
fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// Defines a type that is parsed from text, and recorded as that text.
macro_rules! spelled {
    ($name:ident($value:ty), |$text:ident| $parse:expr) => {
        #[derive(Clone)]
        pub struct $name(pub $value, String);

        impl FromStr for $name {
            type Err = String;

            fn from_str($text: &str) -> Result<Self, String> {
                Ok(Self($parse?, $text.into()))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.1)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                as_text(&Value::deserialize(deserializer)?).parse().map_err(D::Error::custom)
            }
        }
    };
}

spelled!(Dola(DolaLayers), |text| text.parse().map_err(|error: sampler::Error| error.to_string()));

spelled!(Stopping(EarlyStopping), |text| match text.to_lowercase().as_str() {
    "true" => Ok(EarlyStopping::AtOnce),
    "false" => Ok(EarlyStopping::Heuristic),
    "never" => Ok(EarlyStopping::Never),
    _ => Err("not true, false or never"),
});

pub fn stage_names(stages: &[Stage]) -> String {
    stages.iter().filter_map(|stage| Some(serde_json::json!(stage).as_str()?.to_owned())).collect::<Vec<_>>().join(";")
}

spelled!(Stages(Vec<Stage>), |text| {
    let stage =
        |name: &str| Stage::deserialize(Value::from(name.trim().replace('-', "_"))).map_err(|error| error.to_string());
    text.split([';', ',']).filter(|name| !name.is_empty()).map(stage).collect::<Result<_, _>>()
});

spelled!(
    Lookahead([usize; 3]),
    |text| match text.split(',').map(|number| number.trim().parse()).collect::<Vec<_>>()[..] {
        [Ok(window @ 1..=64), Ok(ngram @ 3..=16), Ok(candidates @ 1..=64)] => Ok([window, ngram, candidates]),
        _ => Err("not W,N,G with W and G from 1 to 64 and N from 3 to 16"),
    }
);

spelled!(Bias((u32, f32)), |text| {
    let parts = text.find(['+', '-']).map(|sign| text.split_at(sign));
    let parsed = parts.and_then(|(token, bias)| Some((token.parse().ok()?, bias.parse::<f32>().ok()?)));
    parsed
        .filter(|(_, bias)| bias.abs() <= 1e6 || *bias == f32::NEG_INFINITY)
        .ok_or("not a token id and a signed bias, as in 15043+1 or 2-inf")
});

pub fn json(text: &str) -> Result<Value, String> {
    match serde_json::from_str(text) {
        Ok(Value::Null) => Err("null, not a JSON object".into()),
        parsed => parsed.map_err(|error| format!("not valid JSON: {error}")),
    }
}

pub fn one_or_many<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Vec<T>, D::Error> {
    match Value::deserialize(deserializer)? {
        many @ Value::Array(_) => Vec::deserialize(many),
        one => T::deserialize(one).map(|one| vec![one]),
    }
    .map_err(D::Error::custom)
}

/// Also takes `{"15043": 1}` and `[[15043, 1]]`, as servers do.
pub fn biases<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Bias>, D::Error> {
    let join = |token: String, bias: &Value| {
        Value::from(format!("{token}+{}", as_text(bias)).replace("+false", "-inf").replace("+-", "-"))
    };
    let spell = |item: &Value| match item.as_array().map(Vec::as_slice) {
        Some([token, bias]) => join(as_text(token), bias),
        _ => item.clone(),
    };
    let spelled = match Value::deserialize(deserializer)? {
        Value::Object(entries) => entries.iter().map(|(token, bias)| join(token.clone(), bias)).collect(),
        Value::Array(items) => items.iter().map(spell).collect(),
        one => one,
    };
    one_or_many(spelled).map_err(D::Error::custom)
}
