//! The routes of embedders, rerankers and classifiers.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use engine::{Engine, Entity, Error, Label, PartialSettings, Prompt, Purpose, Record, Row, Setting};
use serde::Serialize;
use serde_json::{Value, json};

use crate::body::{self, Body, refusal, take, take_flag};
use crate::call::prompts;

/// Which API a request speaks.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum HeadRoute {
    /// OpenAI's embeddings.
    Embeddings,
    /// Cohere's and Jina's reranking.
    Rerank,
    /// vLLM's classification.
    Classify,
}

impl HeadRoute {
    /// Each path, with its route.
    pub const PATHS: [(&str, Self); 5] = [
        ("/v1/embeddings", Self::Embeddings),
        ("/v1/rerank", Self::Rerank),
        ("/v2/rerank", Self::Rerank),
        ("/rerank", Self::Rerank),
        ("/classify", Self::Classify),
    ];
}

/// A request on one of those routes.
#[derive(Debug)]
#[non_exhaustive]
pub struct HeadCall {
    /// The model that it names.
    pub model: Option<String>,
    /// Its field of that name, as it came.
    pub lora: Option<Value>,
    route: HeadRoute,
    settings: PartialSettings,
    /// For a ranking, the query.
    prompts: Vec<Prompt>,
    documents: Vec<String>,
    top_n: usize,
    returns_documents: bool,
    is_base64: bool,
    gives_logits: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector<'a> {
    Numbers(&'a [f32]),
    Base64(String),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Item<'a> {
    Embedding {
        object: &'static str,
        index: usize,
        embedding: Vector<'a>,
    },
    Ranked {
        index: usize,
        relevance_score: f32,
        #[serde(skip_serializing_if = "Option::is_none")]
        document: Option<Value>,
    },
    Classified {
        index: usize,
        label: &'a str,
        probs: Vec<f32>,
        num_classes: usize,
    },
    Tagged {
        index: usize,
        entities: &'a [Entity],
    },
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Items<'a> {
    Data(Vec<Item<'a>>),
    Results(Vec<Item<'a>>),
}

#[derive(Serialize)]
struct Whole<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    model: &'a str,
    #[serde(flatten)]
    items: Items<'a>,
    usage: Value,
}

fn text_of(value: &Value) -> Option<String> {
    value.as_str().map(String::from)
}

/// The class that says how relevant a document is.
fn relevant<'a>(mut names: impl ExactSizeIterator<Item = &'a String>) -> Option<usize> {
    if names.len() == 1 { Some(0) } else { names.position(|name| name == "yes") }
}

impl HeadCall {
    /// A field that would change the answer and is not supported is an error.
    pub fn parse(route: HeadRoute, mut body: Body) -> Result<Self, Error> {
        body::drop_unused(&mut body);
        let mut call = Self {
            model: take(&mut body, "model", "a string", text_of)?,
            lora: body.shift_remove("lora"),
            route,
            settings: PartialSettings::default(),
            prompts: Vec::new(),
            documents: Vec::new(),
            top_n: usize::MAX,
            returns_documents: true,
            is_base64: false,
            gives_logits: false,
        };
        if route == HeadRoute::Rerank { call.read_ranking(&mut body) } else { call.read_inputs(&mut body) }?;
        if route == HeadRoute::Embeddings {
            let is_base64 = |format: &Value| (format == "base64" || format == "float").then(|| format == "base64");
            call.is_base64 = take(&mut body, "encoding_format", "float or base64", is_base64)?.unwrap_or(false);
            // OpenAI's vectors have the length 1 however short they are.
            if body.contains_key("dimensions") {
                body.entry(Setting::EmbdNormalize.name()).or_insert(2.into());
            }
        } else {
            call.gives_logits = take_flag(&mut body, "use_activation")? == Some(false);
        }
        let is_to_length = |count: &Value| (count == -1).then_some(true);
        if let Some(truncates) = take(&mut body, "truncate_prompt_tokens", "-1, for the model's length", is_to_length)?
        {
            body.insert(Setting::Truncate.name().into(), truncates.into());
        }
        let is_allowed =
            |setting: Setting| setting.is_of_heads() && (setting != Setting::TextPair || route != HeadRoute::Rerank);
        if let Some(key) = body.keys().find(|key| !Setting::from_key(key).is_some_and(is_allowed)) {
            return refusal(key, format!("the field {key:?} is not supported on this route"));
        }
        call.settings = PartialSettings::from_json(&body)?;
        Ok(call)
    }

    fn read_inputs(&mut self, body: &mut Body) -> Result<(), Error> {
        self.prompts = match (body.shift_remove("input"), body.shift_remove("messages")) {
            (Some(input), None) if input != json!([]) => prompts("input", &input)?,
            (None, Some(Value::Array(messages))) => vec![Prompt::Messages(messages)],
            _ => return refusal("input", "this route takes an input that is not empty, or else a list of messages"),
        };
        Ok(())
    }

    fn read_ranking(&mut self, body: &mut Body) -> Result<(), Error> {
        let texts = |list: &Value| list.as_array()?.iter().map(|one| text_of(one.get("text").unwrap_or(one))).collect();
        let query = take(body, "query", "a string", text_of)?;
        self.documents =
            take(body, "documents", "a list of texts, or of objects with a text", texts)?.unwrap_or_default();
        let Some(query) = query.filter(|_| !self.documents.is_empty()) else {
            return refusal("documents", "this route takes a query and some documents");
        };
        self.prompts = vec![Prompt::Text(query)];
        // To vLLM, 0 is all.
        let count = take(body, "top_n", "a whole number", Value::as_u64)?.filter(|&count| count > 0);
        self.top_n = count.map_or(usize::MAX, |count| count as usize);
        self.returns_documents = take_flag(body, "return_documents")?.unwrap_or(true);
        Ok(())
    }

    /// The number of its rows.
    pub fn count(&self) -> usize {
        self.prompts.len().max(self.documents.len())
    }

    /// The bytes of the text that all of its rows have in common, times their number.
    pub fn repeated_bytes(&self) -> usize {
        let shared = match &self.prompts[0] {
            Prompt::Text(query) if self.route == HeadRoute::Rerank => Some(query),
            _ => self.settings.text_pair.as_ref().and_then(Option::as_ref),
        };
        shared.map_or(0, String::len).saturating_mul(self.count())
    }

    /// Its rows, each of which has these `adapters`.
    pub fn rows(
        &self,
        adapters: Vec<engine::AdapterChoice>,
        engine: &Engine,
    ) -> Result<impl Iterator<Item = Row>, Error> {
        let model = engine.model_with(Some(&adapters))?;
        let mut shared = Row::text("");
        shared.settings = self.settings.clone();
        shared.adapters = Some(adapters);
        shared.purpose = Some(match self.route {
            HeadRoute::Embeddings => Purpose::Embed,
            HeadRoute::Classify if model.purpose() == Some(Purpose::Tag) => Purpose::Tag,
            _ => Purpose::Classify,
        });
        engine.purpose_of(&shared)?;
        let labels = &model.head().labels;
        if self.route == HeadRoute::Rerank && relevant(labels.iter()).is_none() {
            return refusal("model", format!("a reranker has one label, and this model has {}", labels.len()));
        }
        Ok((0..self.count()).map(move |index| {
            let mut row = shared.clone();
            row.prompt = self.prompts.get(index).unwrap_or(&self.prompts[0]).clone();
            match self.documents.get(index) {
                Some(document) => row.pair(document),
                None => row,
            }
        }))
    }

    /// The response called `id`, from the `records` of its rows. `model` names what has answered, if the request has not.
    pub fn response<'a>(&'a self, records: &'a [Record], id: &'a str, model: &'a str) -> impl Serialize {
        let tokens: usize = records.iter().map(|record| record.prompt_tokens.len()).sum();
        let items = match self.route {
            HeadRoute::Rerank => Items::Results(self.ranking(records)),
            _ => Items::Data(records.iter().enumerate().map(|(index, record)| self.item(index, record)).collect()),
        };
        let created = std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
        let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
        Whole { id, object: "list", created, model: self.model.as_deref().unwrap_or(model), items, usage }
    }

    fn score(&self, label: &Label) -> f32 {
        if self.gives_logits { label.logit } else { label.probability }
    }

    fn item<'a>(&self, index: usize, record: &'a Record) -> Item<'a> {
        if let Some(labels) = &record.labels {
            let is_regression = record.settings["regression"] == true;
            let probs =
                labels.iter().map(|label| if is_regression { label.logit } else { self.score(label) }).collect();
            return Item::Classified { index, label: &record.text, probs, num_classes: labels.len() };
        }
        let Some(values) = &record.embedding else {
            return Item::Tagged { index, entities: record.entities.as_deref().unwrap_or_default() };
        };
        let bytes = || Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
        let embedding =
            if self.is_base64 { Vector::Base64(BASE64_STANDARD.encode(bytes())) } else { Vector::Numbers(values) };
        Item::Embedding { object: "embedding", index, embedding }
    }

    fn ranking(&self, records: &[Record]) -> Vec<Item<'_>> {
        let label_of = |index: usize| {
            let labels = records[index].labels.as_ref()?;
            Some((index, &labels[relevant(labels.iter().map(|label| &label.label))?]))
        };
        let mut ranked: Vec<_> = (0..records.len()).filter_map(label_of).collect();
        // Probabilities near 1 can be equal where the logits are not.
        ranked.sort_by(|(_, a), (_, b)| self.score(b).total_cmp(&self.score(a)).then(b.logit.total_cmp(&a.logit)));
        let item = |(index, label)| {
            let document = self.returns_documents.then(|| json!({"text": self.documents[index]}));
            Item::Ranked { index, relevance_score: self.score(label), document }
        };
        ranked.into_iter().take(self.top_n).map(item).collect()
    }
}
