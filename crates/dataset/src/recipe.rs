//! From an entry to the engine's row: the prompt from its template, and the right answer taken out.

use std::borrow::Cow;

use api::BatchLine;
use engine::{Error, JsonRow, Setting};
use serde_json::{Map, Value};
use text::PromptTemplate;

use crate::Entry;
use crate::entry::{SETTINGS, are_alike, find_column, refusal};
use crate::{answer_path, row_settings, sharegpt};

type Keys = Map<String, Value>;

const PAIR: &str = "text_pair";

/// These belong to a conversation, as data sets hold one.
const OF_A_CONVERSATION: [Setting; 5] = [
    Setting::Tools,
    Setting::ToolChoice,
    Setting::ParallelToolCalls,
    Setting::ChatTemplateKwargs,
    Setting::ContinueFinalMessage,
];

/// Where each row has its right answer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Answers {
    /// Nowhere.
    None,
    /// In this column or key, or at a path inside one, such as `answers.text[0]`.
    Under(String),
    /// In `completion`, or in the last of `messages`, as in TRL's data sets.
    AsInTraining,
}

/// How to make rows from entries.
pub struct Recipe {
    template: Option<PromptTemplate>,
    /// For the second text of a pair.
    pair: Option<PromptTemplate>,
    /// The names that those two read.
    variables: Vec<String>,
    answers: Answers,
    has_prompt: bool,
}

/// An entry as a row, and its right answer.
#[non_exhaustive]
pub struct Example {
    /// Its row, which holds no right answer but under `meta`.
    pub row: Result<JsonRow, Error>,
    /// The right answer, if the recipe looks for one and it was found.
    pub answer: Option<String>,
    /// Whether that is a message's `tool_calls`, as JSON.
    pub is_answer_a_call: bool,
    /// If the entry is a line of an OpenAI Batch file, its request.
    pub batch_line: Option<BatchLine>,
    /// A key that has a setting's name, and that is data because the recipe has a template or looks for answers.
    pub named_like_setting: Option<String>,
}

impl Recipe {
    /// `template` is Jinja that makes the prompt from a row's keys.
    pub fn new(template: Option<&str>, answers: Answers) -> Result<Self, Error> {
        Self::of_pair(template, None, answers)
    }

    /// The same, with Jinja for the second text of a `pair`. It counts only beside a template.
    pub fn of_pair(template: Option<&str>, pair: Option<&str>, answers: Answers) -> Result<Self, Error> {
        let pair = template.and(pair).map(PromptTemplate::new).transpose()?;
        let template = template.map(PromptTemplate::new).transpose()?;
        let variables = template.iter().chain(&pair).flat_map(PromptTemplate::variables).cloned().collect();
        let recipe = Self { template, pair, variables, answers, has_prompt: true };
        let is_answer =
            |name: &&String| recipe.answer_key().is_some_and(|key| are_alike(key, name) || *name == "messages");
        match recipe.variables().iter().find(is_answer) {
            Some(name) => refusal(format!("the template has {name:?}, and would show the model the right answer")),
            None => Ok(recipe),
        }
    }

    /// For entries of which only the right answers are wanted.
    pub fn without_prompt(answers: Answers) -> Self {
        Self { template: None, pair: None, variables: Vec::new(), answers, has_prompt: false }
    }

    /// The names that its template reads.
    pub fn variables(&self) -> &[String] {
        &self.variables
    }

    fn answer_key(&self) -> Option<&str> {
        match &self.answers {
            Answers::None => None,
            Answers::Under(key) => Some(key),
            Answers::AsInTraining => Some("completion"),
        }
    }

    /// Whether the template or the right answer is taken from `key`.
    fn reads(&self, key: &str) -> bool {
        self.variables().iter().map(String::as_str).chain(self.answer_key()).any(|name| are_alike(name, key))
    }

    /// Whether its template takes nothing from a row.
    pub fn is_constant(&self) -> bool {
        self.template.is_some() && self.variables().is_empty()
    }

    /// The columns that a table must have.
    pub fn needed_columns(&self) -> Vec<String> {
        let of_prompt = if self.template.is_some() || !self.has_prompt { self.variables() } else { &["prompt".into()] };
        of_prompt.iter().cloned().chain(self.answer_key().map(String::from)).collect()
    }

    /// The row of `entry`. Its `src_lang` and `tgt_lang` are settings only if the model `has_languages`.
    pub fn make(&self, entry: &Entry, has_languages: bool) -> Example {
        let mut example = Example {
            row: refusal(""),
            answer: None,
            is_answer_a_call: false,
            batch_line: None,
            named_like_setting: None,
        };
        example.row = entry.readable().and_then(|keys| match entry.is_of_table {
            true => self.row_of_table(keys.clone(), &mut example),
            false => self.row_of_object(keys.clone(), has_languages, &mut example),
        });
        example
    }

    /// If the right answer is inside the value of a key: that key, the value without the answer, and the answer.
    fn nested_answer(&self, keys: &Keys) -> Option<(String, Value, Value)> {
        let path = self.answer_key().filter(|path| find_column(keys.keys(), path) == Ok(None))?;
        let root = find_column(keys.keys(), answer_path::root_of(path))
            .ok()
            .flatten()
            .filter(|root| !are_alike(root, path))?;
        let mut rest = keys[root].clone();
        let answer = answer_path::take(&mut rest, path).unwrap_or_default();
        Some((root.clone(), rest, answer))
    }

    /// The values that it reads and that `keys` have only in another case, or with a space for `_`.
    fn under_other_spellings(&self, keys: &Keys) -> Result<Keys, Error> {
        let mut found = Keys::new();
        for name in self
            .variables()
            .iter()
            .map(String::as_str)
            .chain(self.answer_key())
            .filter(|name| !keys.contains_key(*name))
        {
            found.extend(
                find_column(keys.keys(), name).map_err(Error::Input)?.map(|key| (name.into(), keys[key].clone())),
            );
        }
        Ok(found)
    }

    fn row_of_table(&self, mut cells: Keys, example: &mut Example) -> Result<JsonRow, Error> {
        let names: Vec<_> = cells.keys().cloned().collect();
        let name_of = |wanted: &str| find_column(&names, wanted).map_err(Error::Input);
        let nested = self.nested_answer(&cells);
        let cell = |wanted: &str| match (name_of(wanted)?, &nested) {
            (Some(name), Some((root, rest, _))) if name == root => Ok::<_, Error>(rest.clone()),
            (name, _) => Ok(name.map_or(Value::Null, |name| as_text(cells[name].clone()))),
        };
        if let Some(key) = self.answer_key() {
            let answer = nested.as_ref().map_or_else(|| cell(key), |(.., answer)| Ok(answer.clone()))?;
            example.answer = Some(answer_text(&answer, key)?);
        }
        let mut keys = Keys::from_iter([("prompt".into(), Value::Null)]);
        if self.template.is_some() {
            let values = self.variables().iter().map(|name| Ok((name.clone(), cell(name)?)));
            keys = self.rendered(&values.collect::<Result<_, Error>>()?)?;
        } else if let Some(name) = name_of("prompt")? {
            keys["prompt"] = as_text(cells.shift_remove(name).unwrap_or_default());
        }
        if let Some(name) = name_of(PAIR)?.filter(|name| self.pair.is_none() && !self.reads(name)) {
            keys.insert(PAIR.into(), as_text(cells.shift_remove(name).unwrap_or_default()));
        }
        if let Some(name) = name_of("id")? {
            cells.shift_remove(name);
        }
        if let Some(name) = name_of(SETTINGS)?.filter(|name| !self.reads(name))
            && let Ok(given) = text::json::parse(cells[name].as_str().unwrap_or_default().as_bytes())
            && row_settings::holds_settings(&given, &cells)
        {
            cells.shift_remove(name);
            row_settings::add(given, &mut keys)?;
        }
        let mut row = JsonRow::new(keys)?;
        row.meta = cells;
        Ok(row)
    }

    fn row_of_object(&self, mut keys: Keys, has_languages: bool, example: &mut Example) -> Result<JsonRow, Error> {
        if let Some(line) = BatchLine::of(&keys) {
            keys = example.batch_line.insert(line).parse(keys)?;
            if self.template.is_some() {
                return refusal("it is a request with its own prompt, and the template would take that one's place");
            }
            self.take_answer(&Keys::new(), &mut keys, example)?;
            return JsonRow::new(keys);
        }
        let order: Vec<_> = keys.keys().cloned().collect();
        let nested = self.nested_answer(&keys);
        let renamed = self.under_other_spellings(&keys)?;
        if self.template.is_none() {
            sharegpt::translate(&mut keys)?;
        }
        // Whatever they are called, these keys hold data and not settings.
        let data_keys = self.variables().iter().map(String::as_str).chain(self.answer_key());
        let mut data: Keys = data_keys.filter_map(|key| keys.shift_remove_entry(key)).collect();
        if keys.shift_remove("id").as_ref().or(data.get("id")).is_some_and(is_rounded) {
            return refusal("the id is too large a number for other programs to read unchanged; give it as a string");
        }
        if keys.get("prompt").and_then(|prompt| prompt.get(0)).is_some_and(Value::is_object) && !has(&keys, "messages")
        {
            let messages = keys.shift_remove("prompt").unwrap_or_default();
            keys.insert("messages".into(), messages);
        }
        if repeats_a_message(&keys) {
            data.extend(keys.shift_remove_entry("prompt"));
        }
        // Data sets for translation have these keys whatever model they are run on.
        let mut languages = Keys::new();
        for key in [Setting::SrcLang, Setting::TgtLang].map(Setting::name) {
            languages.extend(keys.get(key).filter(|_| has_languages).map(|code| (key.into(), code.clone())));
            data.extend(keys.shift_remove_entry(key));
        }
        let has_settings = keys.get(SETTINGS).is_some_and(|given| row_settings::holds_settings(given, &keys));
        let settings = if has_settings { keys.shift_remove(SETTINGS) } else { None };
        if self.template.is_some() || self.answers != Answers::None {
            example.named_like_setting = set_data_aside(&mut keys, &mut data);
        }
        row_settings::add(settings.unwrap_or_default(), &mut keys)?;
        languages.retain(|key, _| !has(&keys, key));
        keys.append(&mut languages);
        let mut shown = Cow::Borrowed(&data);
        if !renamed.is_empty() {
            shown.to_mut().extend(renamed);
        }
        if let (Some((root, rest, answer)), Some(path)) = (nested, self.answer_key()) {
            shown
                .to_mut()
                .iter_mut()
                .filter(|(key, _)| are_alike(key, &root))
                .for_each(|(_, value)| *value = rest.clone());
            shown.to_mut().insert(path.into(), answer);
        }
        self.take_answer(&shown, &mut keys, example)?;
        if self.template.is_some() {
            if has(&keys, "messages") {
                return refusal("it has messages, and the template would take their place; leave one of them out");
            }
            for (key, text) in self.rendered(&shown)? {
                data.extend(keys.insert(key.clone(), text).map(|unused| (key, unused)));
            }
        }
        data.shift_remove("id");
        let lacks_prompt = !has(&keys, "prompt") && !has(&keys, "messages");
        let mut row = match JsonRow::new(keys) {
            Err(Error::Key { key, cause }) if lacks_prompt && key == "prompt" => {
                return Err(Error::Input(format!("{cause}, or make the prompt with a template")).of_key(&key));
            }
            row => row?,
        };
        data.append(&mut row.meta);
        row.meta = order.iter().filter_map(|key| data.swap_remove_entry(key)).collect();
        Ok(row)
    }

    /// The keys of a row that its templates make from these `values`.
    fn rendered(&self, values: &Keys) -> Result<Keys, Error> {
        let templates = [("prompt", &self.template), (PAIR, &self.pair)].into_iter();
        let given = templates.filter_map(|(key, template)| Some((key, template.as_ref()?)));
        given.map(|(key, template)| Ok((key.into(), template.render(values)?.into()))).collect()
    }

    /// Finds the right answer, and makes sure that `keys` end before it.
    fn take_answer(&self, data: &Keys, keys: &mut Keys, example: &mut Example) -> Result<(), Error> {
        let Some(key) = self.answer_key() else { return Ok(()) };
        let given = data.get(key).filter(|value| !value.is_null());
        let is_continued =
            given.is_some() && keys.get(Setting::ContinueFinalMessage.name()) == Some(&Value::Bool(true));
        let messages = keys.get_mut("messages").and_then(Value::as_array_mut).filter(|_| !is_continued);
        let last_answer = messages.and_then(|messages| messages.pop_if(|last| last["role"] == "assistant"));
        let message = match (given, &last_answer, &self.answers) {
            (Some(Value::Array(messages)), _, Answers::AsInTraining) => match &messages[..] {
                [message] => message,
                _ => return refusal("completion must be a text, or a list of one message"),
            },
            // Preference data have their answers so, under `chosen`.
            (Some(Value::Array(messages)), ..)
                if let Some(last) = messages.last().filter(|last| last["role"] == "assistant") =>
            {
                last
            }
            (Some(value), ..) => {
                example.answer = Some(answer_text(value, key)?);
                return Ok(());
            }
            (None, Some(message), Answers::AsInTraining) => message,
            (None, None, Answers::AsInTraining) => {
                return refusal("it has no right answer: neither a completion nor a last message from the assistant");
            }
            (None, ..) => return refusal(format!("it has no right answer under {key:?}")),
        };
        let calls = &message["tool_calls"];
        example.is_answer_a_call = calls.get(0).is_some();
        example.answer =
            Some(if example.is_answer_a_call { text::json::to_string(calls) } else { message_text(message)? });
        Ok(())
    }
}

/// Moves all but the prompt or the conversation from `keys` to `data`. Gives one that has a setting's name, if any.
fn set_data_aside(keys: &mut Keys, data: &mut Keys) -> Option<String> {
    let has_messages = has(keys, "messages");
    let stays = |key: &str| {
        ["prompt", "messages", PAIR].contains(&key)
            || has_messages && OF_A_CONVERSATION.iter().any(|one| one.name() == key)
    };
    let (staying, moving): (Keys, Keys) = std::mem::take(keys).into_iter().partition(|(key, _)| stays(key));
    let like_setting = moving.iter().find(|(key, value)| !value.is_null() && JsonRow::is_setting_key(key));
    let like_setting = like_setting.map(|(key, _)| key.clone());
    *keys = staying;
    data.extend(moving);
    like_setting
}

/// Many data sets have a copy of the first message under `prompt`.
fn repeats_a_message(keys: &Keys) -> bool {
    let (Some(Value::String(prompt)), Some(Value::Array(messages))) = (keys.get("prompt"), keys.get("messages")) else {
        return false;
    };
    messages.iter().filter_map(|message| message["content"].as_str()).any(|content| content.trim() == prompt.trim())
}

impl Entry {
    /// Whether it has a setting's key, or `lora`, that `is_wanted`. It may be at the top, in `settings` or in `body`.
    pub fn has_setting(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        let cell = self.values().get(SETTINGS).and_then(|cell| serde_json::from_str::<Keys>(cell.as_str()?).ok());
        let keys = self.possible_settings().map(|(key, _)| key).chain(cell.iter().flat_map(Keys::keys));
        keys.into_iter().any(|key| is_wanted(key) && JsonRow::is_setting_key(key))
    }

    /// Whether it is a conversation whose last turn is the assistant's.
    pub fn ends_with_answer(&self) -> bool {
        let last = sharegpt::conversation(self.values()).and_then(|(_, turns)| sharegpt::message(turns.last()?).ok());
        last.is_some_and(|last| last["role"] == "assistant")
    }

    /// The id that it gives itself.
    pub fn own_id(&self) -> Option<Value> {
        let keys = self.values();
        if self.is_of_table {
            return Some(keys[find_column(keys.keys(), "id").ok()??].clone()).filter(|id| id != "");
        }
        let id = BatchLine::of(keys).map(|line| line.custom_id).or(keys.get("id").cloned());
        id.filter(|id| !id.is_null() && !is_rounded(id))
    }

    /// The id of its record.
    pub fn id(&self) -> Value {
        self.own_id().unwrap_or_else(|| self.default_id())
    }
}

fn is_rounded(id: &Value) -> bool {
    text::json::long_integer(id).is_some() || id.is_f64() && id.as_f64().is_some_and(|id| id.abs() > 9e15)
}

fn has(keys: &Keys, key: &str) -> bool {
    keys.get(key).is_some_and(|value| !value.is_null())
}

/// A workbook's number is to a prompt what it would be in CSV.
fn as_text(cell: Value) -> Value {
    text::json::to_text(&cell).into()
}

fn answer_text(value: &Value, key: &str) -> Result<String, Error> {
    match value {
        Value::Null => refusal(format!("it has no right answer under {key:?}")),
        Value::String(text) if text.trim().is_empty() => refusal(format!("its right answer under {key:?} is empty")),
        other => Ok(text::json::to_text(other).into()),
    }
}

fn message_text(message: &Value) -> Result<String, Error> {
    let text = match &message["content"] {
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        content => content.as_str().map(String::from),
    };
    match text.filter(|text| !text.trim().is_empty()) {
        Some(text) => Ok(text),
        None => refusal("the assistant's last message has neither a text nor a call"),
    }
}
