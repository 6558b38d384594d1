//! How the records of a classifier or a token classifier are held to the right answers.

use std::collections::BTreeSet;

use engine::{Error, Message, Purpose};
use eval::{Answer, Finding, Kind, Loss, comparable};
use graph::HeadConfig;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::options::Labels;
use crate::errors::{Result, input};
use crate::labels;

/// A model with several labels for a text gives those that are likelier than this.
const THRESHOLD: f64 = 0.5;

pub struct Grading {
    pub kind: Kind,
    /// The labels in the order of the logits. A token classifier has none here.
    pub names: Vec<String>,
    /// What the data call them, if they use none of those names.
    aliases: Vec<String>,
}

/// What a model says of its outputs.
pub struct Outputs<'a> {
    pub names: &'a [String],
    pub is_multi_label: bool,
    pub is_regression: bool,
}

impl Grading {
    /// For a model with this `purpose`. The labels that are `given`, or else the data's `classes`, may name its outputs.
    pub fn new(purpose: Purpose, outputs: Outputs, given: Option<&Labels>, classes: &[String]) -> Result<Self> {
        if purpose == Purpose::Tag {
            return Ok(Self { kind: Kind::Sets, names: Vec::new(), aliases: Vec::new() });
        }
        let names = match given {
            Some(Labels::Listed(listed)) => labels::of_classifier(outputs.names, listed)?,
            _ if outputs.names == HeadConfig::numbered_labels(classes.len()) => classes,
            _ => outputs.names,
        };
        let kind = match names.len() {
            _ if outputs.is_multi_label => Kind::Sets,
            1 => Kind::Numbers,
            count if outputs.is_regression => refuse!("a regression with {count} outputs cannot be evaluated"),
            _ => Kind::Labels,
        };
        let is_known = |class: &String| names.iter().any(|name| name.to_lowercase() == class.to_lowercase());
        let aliases = if classes.len() == names.len() && !classes.iter().any(is_known) { classes } else { &[] };
        let [names, aliases] = [names, aliases].map(|list| list.iter().map(|name| comparable(name)).collect());
        Ok(Self { kind, names, aliases })
    }

    /// For the model that has made `record`. `None` if that generates.
    pub fn of_record(record: &Value, given: Option<&Labels>, classes: &[String]) -> Result<Option<Self>> {
        if record["embedding"].is_array() {
            refuse!("these are embeddings, and a search needs those of the passages too; give the model instead");
        }
        let names = items(&record["labels"]).map(|label| text::json::to_text(&label["label"]).into());
        let purpose = match (&record["labels"], &record["entities"]) {
            (Value::Array(_), _) => Purpose::Classify,
            (_, Value::Array(_)) => Purpose::Tag,
            _ => return Ok(None),
        };
        let [is_multi_label, is_regression] = ["multi_label", "regression"].map(|key| record["settings"][key] == true);
        Self::new(purpose, Outputs { names: &Vec::from_iter(names), is_multi_label, is_regression }, given, classes)
            .map(Some)
    }

    /// Completes `answer` from its `record`, which is null if the row has failed.
    pub fn grade(&self, answer: &mut Answer, record: &Value) -> Result<()> {
        let Some(expected) = answer.expected.clone() else { return Ok(()) };
        let logits: Vec<_> =
            items(&record["labels"]).filter_map(|label| Some(label["logit"].as_f64()? as f32)).collect();
        if answer.error.is_none() && logits.len() != self.names.len() {
            refuse!("its record has {} labels, and the first has {}", logits.len(), self.names.len());
        }
        answer.is_cut_off = false;
        match self.kind {
            Kind::Labels => {
                let right = self.index_of(&expected)?;
                answer.expected = Some(self.names[right].clone());
                if let Some(logit) = logits.get(right) {
                    answer.text = self.names[kernels::argmax(&logits) as usize].clone();
                    answer.loss = Some(Loss { total: kernels::log_sum_exp(&logits) - logit, tokens: 1 });
                }
            }
            Kind::Numbers => {
                let is_pair = record["settings"]["text_pair"].is_string();
                let query = is_pair.then(|| xxh3_64(answer.prompt.as_bytes())).filter(|_| !answer.prompt.is_empty());
                grade_number(answer, logits.first().copied(), query)?;
            }
            _ if self.names.is_empty() => {
                let listed: Vec<Value> = serde_json::from_str(&expected).map_err(|_| input(FORM_OF_ENTITIES))?;
                let expected = listed.iter().map(span).collect::<Option<_>>().ok_or_else(|| input(FORM_OF_ENTITIES))?;
                grade_set(answer, items(&record["entities"]).filter_map(span).collect(), expected);
            }
            _ => {
                let is_given = |(_, label): &(_, &Value)| label["probability"].as_f64() > Some(THRESHOLD);
                let given = self.names.iter().zip(items(&record["labels"])).filter(is_given);
                grade_set(answer, given.map(|(name, _)| name.clone()).collect(), self.set_of(&expected)?);
            }
        }
        Ok(())
    }

    /// The label that a right answer names, or else numbers as data sets do.
    fn index_of(&self, answer: &str) -> Result<usize> {
        let wanted = comparable(answer);
        let named = |is_same: &dyn Fn(&String) -> bool| match Vec::from_iter(
            (0..self.names.len()).filter(|&at| is_same(&self.names[at])),
        )[..]
        {
            [only] => Some(only),
            _ => None,
        };
        let has_numbers_as_names = self.names.iter().any(|name| name.parse::<f64>().is_ok());
        let numbered = wanted
            .trim_end_matches(".0")
            .parse()
            .ok()
            .filter(|&index| index < self.names.len() && !has_numbers_as_names);
        let found =
            named(&|name| *name == wanted).or_else(|| named(&|name| name.to_lowercase() == wanted.to_lowercase()));
        let flag =
            wanted.to_lowercase().parse::<bool>().ok().filter(|_| self.names.len() == 2 && !has_numbers_as_names);
        let aliased = self.aliases.iter().position(|alias| *alias == wanted);
        found.or(aliased).or(numbered).or(flag.map(usize::from)).ok_or_else(|| {
            let problem = format!("its right answer {answer:?} is none of the labels {:.200}", self.names.join(", "));
            let is_unnamed = self.names == HeadConfig::numbered_labels(self.names.len());
            Error::Refused(Message::plain(problem).and(if is_unnamed {
                "; name them in order with {labels}"
            } else {
                ""
            }))
        })
    }

    /// The labels of a right answer: one, a list of them, or a 0 or a 1 for each that there is.
    fn set_of(&self, answer: &str) -> Result<BTreeSet<String>> {
        let listed: Vec<Value> = serde_json::from_str(answer).unwrap_or_else(|_| vec![answer.into()]);
        let is_flag = |value: &Value| value.as_f64().is_some_and(|number| number == 0.0 || number == 1.0);
        if listed.len() == self.names.len() && listed.iter().all(is_flag) {
            if matches!(&listed[..], [a, b] if a != b && a.is_u64()) {
                refuse!("its right answer {answer} could be two labels or a flag for each; name the labels");
            }
            let flagged = self.names.iter().zip(&listed).filter(|(_, flag)| flag.as_f64() == Some(1.0));
            return Ok(flagged.map(|(name, _)| name.clone()).collect());
        }
        listed.iter().map(|label| Ok(self.names[self.index_of(&text::json::to_text(label))?].clone())).collect()
    }
}

const FORM_OF_ENTITIES: &str = "its right answer must be a list of entities, each with a label, a start and an end";

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// An entity as a record has it, as transformers' pipeline does, or as spaCy's `[start, end, label]`.
fn span(entity: &Value) -> Option<String> {
    let field = |keys: &[&str], index: usize| keys.iter().find_map(|key| entity.get(key)).or(entity.get(index));
    let label = field(&["label", "entity_group"], 2)?.as_str()?;
    Some(format!("{label} {}-{}", field(&["start"], 0)?.as_u64()?, field(&["end"], 1)?.as_u64()?))
}

fn grade_set(answer: &mut Answer, given: BTreeSet<String>, expected: BTreeSet<String>) {
    let show = |set: &BTreeSet<String>| Vec::from_iter(set.iter().map(String::as_str)).join(", ");
    (answer.text, answer.expected) = (show(&given), Some(show(&expected)));
    answer.finding = Some(Finding::Set { given, expected });
}

/// `given` is `None` if the row has failed.
pub fn grade_number(answer: &mut Answer, given: Option<f32>, query: Option<u64>) -> Result<()> {
    let right = answer.expected.as_deref().unwrap_or_default().trim();
    let number = right.parse::<f64>().ok().or(right.to_lowercase().parse::<bool>().ok().map(f64::from));
    let Some(expected) = number.filter(|number| number.is_finite()) else {
        refuse!("its right answer {right:?} is not a number, and the model gives one")
    };
    answer.text = given.map_or(String::new(), |given| given.to_string());
    answer.finding = given.map(|given| Finding::Number { given: given.into(), expected, query });
    Ok(())
}
