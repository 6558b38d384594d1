//! Settings by their names: from a row's JSON or a flag's text, and into a record.

use std::sync::LazyLock;

use graph::Purpose;
use serde_json::{Map, Value, json};

use super::declaration::{Declaration, Form};
use super::list::{PartialSettings, Setting, Settings};

impl Setting {
    /// Whether it shapes the distribution that a token is drawn from, as the temperature and the truncations do.
    pub fn shapes_the_draw(self) -> bool {
        self.declaration().group == "Sampling" && !matches!(self, Self::Preset | Self::Seed | Self::Samplers)
    }

    /// Whether it is for the models that give an embedding or labels.
    pub fn is_of_heads(self) -> bool {
        self.declaration().group == "Classifiers and embedders"
    }

    /// Whether it can be given for a row that has this `purpose`.
    pub(crate) fn serves(self, purpose: Purpose) -> bool {
        match self {
            _ if purpose == Purpose::Generate => self == Self::Embedding || !self.is_of_heads(),
            Self::Pooling | Self::EmbdNormalize | Self::Dimensions => purpose == Purpose::Embed,
            Self::TextPair => purpose != Purpose::Tag,
            Self::CtxSize | Self::Seed | Self::Spec | Self::Logprobs => true,
            _ => self.is_of_heads() || self.declaration().group == "Chat" && purpose != Purpose::Tag,
        }
    }

    /// The settings that constrain the output. A row has one at most.
    pub const CONSTRAINTS: [Self; 3] = [Self::JsonSchema, Self::Regex, Self::Grammar];

    /// The settings whose declarations are as wanted.
    pub fn those(is_wanted: impl Fn(&Declaration) -> bool) -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(move |setting| is_wanted(setting.declaration()))
    }

    /// Every key that a row may use for a setting, with that setting.
    pub(crate) fn keys() -> impl Iterator<Item = (&'static str, Self)> {
        let keys_of = |setting: Self| [setting.name()].into_iter().chain(setting.declaration().aliases.iter().copied());
        Self::ALL.iter().flat_map(move |&setting| keys_of(setting).map(move |key| (key, setting)))
    }

    /// The setting that a row's `key` stands for.
    pub fn from_key(key: &str) -> Option<Self> {
        Self::keys().find(|(known, _)| *known == key).map(|(_, setting)| setting)
    }

    /// The setting whose file a row's `key` names.
    pub fn from_file_key(key: &str) -> Option<Self> {
        let name = key.strip_suffix("_file")?;
        Self::those(|declared| declared.may_be_in_file).find(|setting| setting.name() == name)
    }
}

impl Settings {
    /// The settings that can shape an output, as a record has them.
    pub fn recorded(&self) -> Map<String, Value> {
        let recorded = Setting::those(|declared| !declared.is_unrecorded).filter(|setting| !setting.is_of_heads());
        let mut entries: Map<_, _> = recorded.map(|setting| (setting.name().into(), self.get(setting))).collect();
        if !self.generation_config.is_empty() {
            entries.insert("generation_config".into(), json!(self.generation_config));
        }
        entries
    }

    /// The same, for a text that is read whole. It `is_chat` if it has gone through the chat template.
    pub(crate) fn recorded_for_head(&self, is_chat: bool) -> impl Iterator<Item = (String, Value)> {
        static RECORDED: LazyLock<[Vec<Setting>; 2]> = LazyLock::new(|| {
            let own = Setting::ALL.iter().copied().filter(|one| one.is_of_heads()).chain([Setting::CtxSize]);
            [own.clone().collect(), own.chain(Setting::those(|declared| declared.group == "Chat")).collect()]
        });
        RECORDED[usize::from(is_chat)].iter().map(|&setting| (setting.name().into(), self.get(setting)))
    }
}

impl PartialSettings {
    /// Reads a value in any of the forms that a row may use. The error says what is wrong with it.
    pub(super) fn read(&mut self, setting: Setting, value: &Value) -> Result<(), String> {
        let declared = setting.declaration();
        let mut value = declared.normaliser.map_or_else(|| Ok(value.clone()), |normalise| normalise(value))?;
        if matches!(declared.form, Form::Repeated(_)) && !value.is_array() {
            value = json!([value]);
        }
        self.put(setting, Some(&value)).map_err(|error| error.to_string())
    }

    /// Sets `setting` from the text of its flag, or from one text for each time that the flag was given.
    pub fn set_texts(&mut self, setting: Setting, texts: &[String]) -> Result<(), String> {
        let as_number = |text: &String| {
            let whole = text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<u64>().map(Value::from));
            whole.ok().or_else(|| serde_json::Number::from_f64(text.parse().ok()?).map(Value::Number))
        };
        let mut read = |mut values: Vec<Value>| match setting.declaration().form {
            Form::Switch => self.read(setting, &Value::Bool(true)),
            Form::One(_) => self.read(setting, &values.pop().unwrap_or_default()),
            Form::Repeated(_) => self.read(setting, &values.into()),
        };
        let as_texts = read(texts.iter().map(|text| json!(text)).collect());
        match texts.iter().map(as_number).collect() {
            Some(numbers) if as_texts.is_err() => read(numbers),
            None if as_texts.is_err() && texts.iter().all(|text| text.parse::<f64>().is_ok()) => {
                Err("NaN and infinity are out of range".into())
            }
            _ => as_texts,
        }
    }

    /// One that it has, and whose result only a record has a place for.
    pub fn needing_record(&self) -> Option<Setting> {
        let asked = [
            (Setting::TopLogprobs, self.top_logprobs > Some(0)),
            (Setting::PromptLogprobs, self.prompt_logprobs == Some(true)),
            (Setting::Logprobs, self.logprobs == Some(true)),
        ];
        asked.into_iter().find(|(_, is_asked)| *is_asked).map(|(setting, _)| setting)
    }

    /// These settings, for a row that only scores `continuations` after the same prompt.
    #[must_use]
    pub fn for_scoring(&self, continuations: Vec<String>) -> Self {
        let mut scoring = Self {
            continuations: Some(continuations),
            top_logprobs: Some(0),
            prompt_logprobs: Some(false),
            ..self.clone()
        };
        scoring.forget_steering();
        scoring
    }

    pub(super) fn forget_steering(&mut self) {
        for setting in Setting::those(|declared| declared.is_steering) {
            self.put(setting, None).expect("a row can have it");
        }
    }
}
