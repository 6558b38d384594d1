//! One set-up's answers, added up.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::time::Duration;

use crate::calls::Calls;
use crate::chrf::Chrf;
use crate::confusion::Confusion;
use crate::figures::Figures;
use crate::json_fields::JsonFields;
use crate::rouge::rouge_l;
use crate::{Answer, Kind, Loss, Metric, comparable};

/// What a set-up is called.
#[derive(Clone, Debug)]
pub struct Name {
    /// For people.
    pub text: String,
    /// If it is one of a training run's checkpoints, the name of the run.
    pub run: Option<String>,
    /// That checkpoint's step, unless it is the run's final adapter.
    pub step: Option<u64>,
}

/// What is kept in memory of each row.
#[derive(Clone, Copy)]
pub(crate) struct Marks {
    pub is_right: bool,
    /// Its part of [`Kind::mean_of_rows`].
    pub score: Option<f32>,
    /// It has no tokens if the right answer was not scored.
    pub loss: Loss,
}

/// One set-up's answers, added up. The answers themselves wait in a temporary file.
pub struct Tally {
    pub(crate) name: Name,
    pub(crate) kind: Kind,
    pub(crate) marks: Vec<Marks>,
    /// The indices of each group's rows.
    pub(crate) groups: BTreeMap<String, Vec<usize>>,
    pub(crate) confusion: Option<Confusion>,
    pub(crate) json: JsonFields,
    pub(crate) errors: usize,
    pub(crate) cut_off: usize,
    pub(crate) tokens: usize,
    /// Its first prompt as the model saw it, if it was run.
    pub first_prompt: Option<String>,
    /// How long its rows took, if they were run.
    pub time: Option<Duration>,
    calls: Calls,
    figures: Figures,
    exact_matches: usize,
    rouge_sum: f64,
    chrf: Chrf,
    answers: BufWriter<File>,
}

impl Tally {
    /// If the answers are labels, each right one is among `labels`.
    pub fn new(name: Name, kind: Kind, labels: &[String]) -> io::Result<Self> {
        Ok(Self {
            name,
            kind,
            marks: Vec::new(),
            groups: BTreeMap::new(),
            confusion: (kind == Kind::Labels).then(|| Confusion::new(labels)),
            json: JsonFields::default(),
            errors: 0,
            cut_off: 0,
            tokens: 0,
            first_prompt: None,
            time: None,
            calls: Calls::default(),
            figures: Figures::default(),
            exact_matches: 0,
            rouge_sum: 0.0,
            chrf: Chrf::default(),
            answers: BufWriter::new(tempfile::tempfile()?),
        })
    }

    /// Takes the next row's answer, and says whether it is right.
    pub fn add(&mut self, answer: &Answer) -> io::Result<bool> {
        let given = &comparable(if answer.error.is_some() { "" } else { &answer.text });
        let mut marks = Marks { is_right: false, score: None, loss: answer.loss.unwrap_or_default() };
        if let Some(finding) = &answer.finding {
            let (is_right, score) = self.figures.add(finding);
            marks.is_right = is_right && answer.error.is_none();
            marks.score = score.map(|score| score as f32);
        } else if let (Some(expected), Kind::Texts | Kind::Labels) =
            (&answer.expected.as_deref().map(comparable), self.kind)
        {
            marks.is_right = given == expected;
            if let Some(confusion) = &mut self.confusion {
                confusion.add(given, expected);
            } else {
                self.exact_matches += usize::from(marks.is_right);
                if answer.expected_calls.is_empty() {
                    marks.is_right |= self.json.add(given, expected);
                    marks.is_right &= answer.calls.is_empty();
                } else {
                    let calls = if answer.error.is_some() { &[] } else { &answer.calls[..] };
                    self.json.valid.add(!calls.is_empty());
                    marks.is_right = self.calls.add(calls, &answer.expected_calls);
                }
                self.chrf.add(given, expected);
                let rouge = rouge_l(given, expected);
                self.rouge_sum += rouge.unwrap_or(0.0);
                marks.score = rouge.map(|rouge| rouge as f32);
            }
        }
        if let Some(group) = &answer.group {
            self.groups.entry(group.clone()).or_default().push(self.marks.len());
        }
        self.marks.push(marks);
        self.errors += usize::from(answer.error.is_some());
        self.cut_off += usize::from(answer.is_cut_off);
        self.tokens += answer.tokens;
        serde_json::to_writer(&mut self.answers, answer)?;
        Ok(marks.is_right)
    }

    /// What it is called.
    pub fn name(&self) -> &str {
        &self.name.text
    }

    /// How many of its rows failed.
    pub fn errors(&self) -> usize {
        self.errors
    }

    /// `None` if these answers have no such figure.
    pub fn value(&self, metric: Metric) -> Option<f64> {
        if self.marks.is_empty() || !metric.applies(self.kind) {
            return None;
        }
        let rows = self.marks.len() as f64;
        match metric {
            Metric::Accuracy => Some(self.marks.iter().filter(|marks| marks.is_right).count() as f64 / rows),
            Metric::MacroF1 => self.confusion.as_ref()?.macro_f1(),
            Metric::ExactMatch => Some(self.exact_matches as f64 / rows),
            Metric::Chrf => Some(self.chrf.score()),
            Metric::RougeL => {
                let rows = self.marks.iter().filter(|marks| marks.score.is_some()).count();
                (rows > 0).then(|| self.rouge_sum / rows as f64)
            }
            Metric::JsonValid => self.json.valid.value(),
            Metric::RightTool => self.calls.tools.value(),
            Metric::RightArguments => self.calls.arguments.value(),
            Metric::Loss => mean_loss(self.marks.iter().map(|marks| marks.loss)),
            _ => self.figures.value(metric),
        }
    }

    /// `count` for each second that its rows took.
    pub(crate) fn rate(&self, count: usize) -> Option<f64> {
        self.time.map(|time| count as f64 / time.as_secs_f64())
    }

    /// Ends the adding of answers.
    pub(crate) fn close(&mut self) -> io::Result<()> {
        self.answers.flush()
    }

    /// Its answers, in order. Only one of these can be in use at a time.
    pub(crate) fn answers(&self) -> io::Result<impl Iterator<Item = io::Result<Answer>>> {
        let mut file = self.answers.get_ref();
        file.rewind()?;
        Ok(serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter().map(|answer| Ok(answer?)))
    }
}

/// For each token.
pub(crate) fn mean_loss(losses: impl Iterator<Item = Loss> + Clone) -> Option<f64> {
    let tokens: f64 = losses.clone().map(|loss| f64::from(loss.tokens)).sum();
    (tokens > 0.0).then(|| losses.map(|loss| f64::from(loss.total)).sum::<f64>() / tokens)
}
