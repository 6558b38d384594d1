//! How a model writes its replies: its own `response_template`, or else the forms that its chat template shows.

use std::sync::{Arc, LazyLock, OnceLock};

use rustc_hash::FxHashSet;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::delimiter::{Delimiter, NAME};
use super::message::Trim;
use super::region::{self, Field, Literals, Region, Role};
use crate::{Error, Token, Tokenizer};

/// The known ways to write thinking or a call. Of those whose signs a chat template has, the first is the model's own.
#[derive(Deserialize)]
struct Forms {
    reasoning: Vec<Form>,
    calls: Vec<Form>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Form {
    /// For people.
    #[serde(rename = "name")]
    _name: String,
    /// What a chat template that teaches it has, all of them.
    signs: Vec<String>,
    /// Whether its delimiters could be ordinary text of another model's.
    needs_signs: bool,
    /// Whether a model may choose it when no form is known to be its own.
    is_common: bool,
    is_at_start_only: bool,
    field: Field,
    markers: Vec<String>,
    /// How a constraint writes it, as `sampler::Spelling` reads that.
    spelling: Value,
}

static FORMS: LazyLock<Forms> =
    LazyLock::new(|| serde_json::from_str(include_str!("forms.json")).expect("a test reads it"));

impl Form {
    fn is_signed(&self, text: &str) -> bool {
        !self.signs.is_empty() && self.signs.iter().all(|sign| text.contains(sign))
    }

    fn region(&self, role: Role) -> Region {
        let mut region = Region::new(role, &self.field, &self.markers).expect("a test compiles each");
        region.is_own = true;
        region.is_at_start_only = self.is_at_start_only;
        region
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResponseTemplate {
    version: Option<u32>,
    fields: Map<String, Value>,
    start_anchor: Option<Literals>,
    start_anchor_pattern: Option<String>,
    #[serde(default, rename = "defaults")]
    _defaults: Value,
}

/// A way to write calls: what reads it, and how a constraint spells it if one can.
pub(super) struct CallForm {
    pub region: Arc<Region>,
    pub spelling: Value,
    pub is_common: bool,
}

/// What a model's thinking stands between.
#[derive(Clone, Debug, PartialEq)]
pub struct Thinking {
    /// `None` if the prompt has opened it.
    pub open: Option<String>,
    /// What ends it.
    pub close: String,
}

/// How a model writes its replies.
pub struct Format {
    pub(super) tokenizer: Option<Arc<Tokenizer>>,
    /// The added tokens that the templates spell. Like special tokens, they are markers only as tokens.
    controls: FxHashSet<Token>,
    /// What the assistant's message follows in a prompt.
    pub(super) anchor: Option<Delimiter>,
    /// All but those of calls. One of them may have no opening delimiter.
    pub(super) regions: Vec<Arc<Region>>,
    /// Most replies have no tools, so these are compiled when they are first needed.
    calls: OnceLock<Vec<CallForm>>,
    /// The index among those of the model's own, if it is known.
    pub(super) own_calls: Option<usize>,
    chat_template: String,
}

impl Format {
    /// For a model with this `chat_template`, and the JSON of its `response_template` if it has one. Without a
    /// `tokenizer`, its readers take only text.
    pub fn new(
        chat_template: &str,
        response_template: Option<&str>,
        tokenizer: Option<Arc<Tokenizer>>,
    ) -> Result<Self, Error> {
        let spelled = tokenizer.iter().flat_map(|tokenizer| tokenizer.added.spellings(chat_template));
        let controls =
            spelled.filter(|(_, span)| !chat_template[span.clone()].trim().is_empty()).map(|(token, _)| token);
        let mut format = Self {
            controls: controls.collect(),
            tokenizer,
            anchor: None,
            regions: Vec::new(),
            calls: OnceLock::new(),
            own_calls: None,
            chat_template: chat_template.into(),
        };
        match response_template {
            Some(json) => format.follow(json).map_err(Error::ResponseTemplate)?,
            None => format.choose_forms(),
        }
        Ok(format)
    }

    fn is_token(&self, text: &str) -> bool {
        self.tokenizer
            .iter()
            .flat_map(|tokenizer| tokenizer.added.spellings(text))
            .any(|(_, span)| span.len() == text.len())
    }

    /// Whether the tokenizer has each of the form's signs as a token.
    fn has_tokens_of(&self, form: &Form) -> bool {
        !form.signs.is_empty() && form.signs.iter().all(|sign| self.is_token(sign))
    }

    fn forms(&self, forms: &'static [Form]) -> Vec<&'static Form> {
        forms.iter().filter(|form| !form.needs_signs || form.is_signed(&self.chat_template)).collect()
    }

    fn choose_forms(&mut self) {
        for form in self.forms(&FORMS.reasoning) {
            let mut region = form.region(Role::Reasoning);
            if !form.is_signed(&self.chat_template) && !self.has_tokens_of(form) {
                // A model that was not made to think may be tuned to. Elsewhere in its answer, this is ordinary text.
                region.is_at_start_only = true;
                region.any_marker = None;
            }
            self.regions.push(region.into());
        }
        let mut content = Region::new(Role::Content, &Field::default(), &[]).expect("it has no pattern");
        content.trim = Trim::AtMarkers;
        self.regions.push(content.into());
        let forms = self.forms(&FORMS.calls);
        let signed = forms.iter().position(|form| form.is_signed(&self.chat_template));
        self.own_calls = signed.or_else(|| forms.iter().position(|form| self.has_tokens_of(form)));
    }

    fn follow(&mut self, json: &str) -> Result<(), String> {
        let template: ResponseTemplate = serde_json::from_str(json).map_err(|error| error.to_string())?;
        if let Some(version) = template.version.filter(|&version| version != 1) {
            return Err(format!("it has version {version}, and runner reads version 1"));
        }
        self.anchor = region::delimiter(template.start_anchor.as_ref(), template.start_anchor_pattern.as_deref())?;
        let mut calls = Vec::new();
        for (name, field) in &template.fields {
            let failure = |problem: String| format!("its field {name:?}: {problem}");
            let field = Field::deserialize(field).map_err(|error| failure(error.to_string()))?;
            let region = Region::new(Role::of_field(name), &field, &[]).map_err(failure)?;
            match region.role {
                Role::Calls if region.open.is_none() => return Err(failure("nothing opens it".into())),
                Role::Calls => calls.push(CallForm { region: region.into(), spelling: Value::Null, is_common: false }),
                _ => self.regions.push(region.into()),
            }
        }
        self.calls = calls.into();
        Ok(())
    }

    pub(super) fn call_forms(&self) -> &[CallForm] {
        let compile = |form: &Form| CallForm {
            region: form.region(Role::Calls).into(),
            spelling: form.spelling.clone(),
            is_common: form.is_common,
        };
        self.calls.get_or_init(|| self.forms(&FORMS.calls).into_iter().map(compile).collect())
    }

    /// The spellings that may suit a `response_template`'s field of calls, the likeliest first.
    pub(super) fn candidate_spellings(&self, region: &Region) -> Vec<Value> {
        let mut forms: Vec<_> = FORMS.calls.iter().filter(|form| !form.spelling.is_null()).collect();
        forms.sort_by_key(|form| !form.is_signed(&self.chat_template));
        let mut spellings: Vec<_> = forms.into_iter().map(|form| form.spelling.clone()).collect();
        let [open, close] =
            [&region.open, &region.close].map(|one| one.as_ref().and_then(Delimiter::example).unwrap_or_default());
        match open.split_once(NAME) {
            Some((before, after_name)) => {
                spellings.push(json!({"trigger": before, "before": before, "after_name": after_name, "after": close}));
            }
            None => spellings.extend(["arguments", "parameters"].map(|key| {
                let before = format!("{open}{{\"name\": \"");
                json!({"trigger": open, "before": before, "after_name": format!("\", \"{key}\": "), "after": format!("}}{close}")})
            })),
        }
        spellings
    }

    /// Whether `token` is a marker only as that token, and not where other tokens spell it.
    pub fn is_control(&self, token: Token) -> bool {
        self.controls.contains(&token) || self.tokenizer.as_ref().is_some_and(|tokenizer| tokenizer.is_special(token))
    }

    /// Those tokens among what `text` spells, with their spellings.
    pub fn controls_in(&self, text: &str) -> Vec<(std::ops::Range<usize>, Token)> {
        let spelled = self.tokenizer.iter().flat_map(|tokenizer| tokenizer.added.spellings(text));
        spelled.filter(|&(token, _)| self.is_control(token)).map(|(token, span)| (span, token)).collect()
    }
}
