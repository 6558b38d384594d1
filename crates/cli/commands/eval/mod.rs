//! `runner eval`: how often each set-up is right on some rows, and which differences are more than noise.

mod args;
mod outcome;
mod running;
mod setups;
mod stored;
mod survey;

use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use dataset::{Entry, Format, View};
use engine::{AdapterChoice, Engine, Record};
use eval::{Answer, Name, Report, Tally};
use files::{Kind, Output};
use serde_json::Value;

pub use self::args::Args;
use self::outcome::Outcome;
use self::running::Runner;
use self::setups::{Group, Parser};
use self::stored::Stored;
use self::survey::Survey;
use crate::args::ScaledAdapter;
use crate::exit::{Exit, usage};
use crate::input::{self, LEDGER};
use crate::log::{self, Warnings};
use crate::sink::{self, Sink};
use crate::{signals, stdout};

/// What a table has beside the input's columns.
const ADDED_COLUMNS: [&str; 6] = ["setup", "text", "correct", "loss", "finish_reason", "error"];

/// What gives each row's outcome to a function.
type Rows<'a> = Box<dyn FnOnce(&mut dyn FnMut(&Entry, Outcome) -> Result<()>) -> Result<()> + 'a>;

enum Source {
    Model(Engine),
    Records(Stored),
}

struct Evaluation<'a> {
    survey: &'a Survey,
    sink: Option<Sink>,
    /// `None` for whole records.
    view: Option<View>,
    tallies: Vec<Tally>,
}

pub fn run(words: &[OsString], parse: Parser) -> Result<()> {
    let groups = setups::groups(words, parse)?;
    let args = &groups[0].args;
    check_bounds(args)?;
    let claims = Claims::new(args)?;
    let survey = Survey::new(args)?;
    // Every set-up is loaded before any runs, so that a mistyped name costs no time.
    let mut sources = Vec::new();
    for group in &groups {
        sources.push(match group.load()? {
            Some(engine) => Source::Model(engine),
            None => Source::Records(Stored::open(&group.args.records)?),
        });
    }
    let mut evaluation = Evaluation::new(args, &survey, claims.records.as_ref())?;
    for (group, source) in groups.iter().zip(sources) {
        evaluation.add_group(group, source)?;
    }

    let report = Report::new(evaluation.tallies)?;
    stdout::report(if args.json { report.to_json().to_string() } else { eval::table(&report) })?;
    if let Some(output) = claims.report {
        let mut page = Vec::new();
        eval::write_html(&mut page, &report, &args.data.to_string_lossy())?;
        let _signals = signals::defer();
        output.begin()?.fill(&page)?;
        note!("wrote {}", output.path().display());
    }
    let shortfalls: Vec<_> = report.tallies().iter().flat_map(|tally| shortfalls(args, tally)).collect();
    if shortfalls.is_empty() { Ok(()) } else { Err(Exit::Failed(shortfalls.join("\n")).into()) }
}

fn check_bounds(args: &Args) -> Result<()> {
    let has_labels = args.labels.is_some();
    if let Some(bound) = args.min.iter().chain(&args.max).find(|bound| !bound.metric.applies(has_labels)) {
        let kind = if has_labels { "labels" } else { "generated answers" };
        return Err(usage(format!("there is no {} for {kind}", bound.metric.key())));
    }
    Ok(())
}

/// The files that an evaluation writes.
struct Claims {
    records: Option<Output>,
    report: Option<Output>,
}

impl Claims {
    fn new(args: &Args) -> Result<Self> {
        if args.output.as_ref().is_some_and(|output| output == Path::new("-") || Some(output) == args.report.as_ref()) {
            return Err(usage("-o needs a file of its own"));
        }
        input::note(&args.data)?;
        Ok(Self {
            records: args.output.as_deref().map(|path| LEDGER.claim(path, sink::kind_of(path))).transpose()?,
            report: args.report.as_deref().map(|path| LEDGER.claim(path, Kind::Report)).transpose()?,
        })
    }
}

fn shortfalls(args: &Args, tally: &Tally) -> Vec<String> {
    let name = tally.name();
    let mut found = Vec::new();
    if tally.errors() > 0 {
        found.push(format!("{name}: {} rows failed, and count as wrong", tally.errors()));
    }
    for (bounds, side, sign) in [(&args.min, "below", 1.0), (&args.max, "above", -1.0)] {
        for bound in bounds {
            let key = bound.metric.key();
            match tally.value(bound.metric) {
                Some(value) if sign * value >= sign * bound.value => {}
                Some(value) => found.push(format!("{name}: {key} is {value:.4}, which is {side} {}", bound.value)),
                None => found.push(format!("{name}: these rows give no {key}")),
            }
        }
    }
    found
}

impl<'a> Evaluation<'a> {
    fn new(args: &Args, survey: &'a Survey, output: Option<&Output>) -> Result<Self> {
        let mut evaluation = Self { survey, sink: None, view: None, tallies: Vec::new() };
        let Some(output) = output else { return Ok(evaluation) };
        let format = Format::of(output.path());
        if !args.fields.is_empty() {
            let blank = extended(Outcome::failed(Answer::default(), String::new()), "", false);
            let view = View::of_fields(format, &args.fields, &blank, Some(&survey.columns));
            evaluation.view = Some(view.map_err(|error| usage(format!("--fields: {error}")))?);
        } else if format.is_table() {
            evaluation.view = Some(View::beside_input(format, &survey.columns, &ADDED_COLUMNS));
        }
        let sink = Sink::open(Some(output), (!args.overwrite).then_some("give --overwrite to replace it"))?;
        sink.truncate()?;
        evaluation.sink.insert(sink).write(&evaluation.view.as_ref().map_or(Vec::new(), View::header))?;
        Ok(evaluation)
    }

    fn add_group(&mut self, group: &Group, source: Source) -> Result<()> {
        let args = &group.args;
        let labels = self.survey.labels.as_deref();
        let mut contenders = group.contenders()?;
        let engine = match source {
            Source::Model(engine) => engine,
            Source::Records(stored) => {
                return self.add(contenders.remove(0).name, Box::new(|take| stored.run(args, labels, take))).map(drop);
            }
        };
        for contender in contenders {
            let open =
                |ScaledAdapter { path, scale }| Ok(AdapterChoice { adapter: engine.open_adapter(path)?.into(), scale });
            let adapters =
                contender.adapters.map(|listed| listed.into_iter().map(open).collect::<Result<_>>()).transpose()?;
            let runner = Runner { args, engine: &engine, adapters, labels };
            let began = Instant::now();
            let tally = self.add(contender.name, Box::new(|take| runner.run(take)))?;
            tally.time = Some(began.elapsed());
        }
        Ok(())
    }

    fn add(&mut self, mut name: Name, rows: Rows) -> Result<&mut Tally> {
        if self.tallies.iter().any(|other| other.name() == name.text) {
            name.text += &format!(" (set-up {})", self.tallies.len() + 1);
        }
        let bar = log::rows_bar(format!("{} ", name.text), 0, Some(self.survey.rows));
        let mut tally = Tally::new(name, self.survey.labels.as_deref())?;
        let mut warnings = Warnings::default();
        rows(&mut |entry, outcome| {
            if let Some(error) = &outcome.answer.error {
                warnings.add(error);
            }
            let is_right = tally.add(&outcome.answer)?;
            bar.inc(1);
            self.keep(entry, outcome, tally.name(), is_right)
        })?;
        bar.finish_and_clear();
        Ok(self.tallies.push_mut(tally))
    }

    fn keep(&mut self, entry: &Entry, outcome: Outcome, setup: &str, is_right: bool) -> Result<()> {
        let Some(sink) = &mut self.sink else { return Ok(()) };
        let record = extended(outcome, setup, is_right);
        match &self.view {
            Some(view) => sink.write(&view.line(&record, Some(entry.values()))),
            None => sink.write((text::json::to_string(&record) + "\n").as_bytes()),
        }
    }
}

/// The row's record, with what the evaluation adds to it.
fn extended(Outcome { answer, mut record }: Outcome, setup: &str, is_right: bool) -> Value {
    if record.is_null() {
        record = Record::default().to_json();
    }
    record["id"] = answer.id;
    record["error"] = answer.error.into();
    record["setup"] = setup.into();
    record["expected"] = answer.expected.into();
    record["correct"] = is_right.into();
    record["loss"] = answer.loss.map(|loss| f64::from(loss.total) / f64::from(loss.tokens)).into();
    record
}
