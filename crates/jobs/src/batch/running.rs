//! Keeps the engine supplied with a batch's rows, and writes their records in order.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use api::BatchLine;
use dataset::Entry;
use engine::{Engine, Error, Event, Listener, Prepared, Record, Running, TemplateAllocator};

use super::input::Input;
use super::output::Output;
use super::reader::{self, Readiness};
use crate::errors::Result;
use crate::labels;
use crate::notes::{self, Warnings};
use crate::rows::RowMaker;

/// How many finished records may wait behind a slow row, for each row that runs.
const WAITING_PER_ROW: usize = 16;
/// While rows run, a pipe is asked for more this often.
const PIPE_INTERVAL: Duration = Duration::from_millis(10);
/// While it waits for a row, the batch looks this often whether it has been cancelled.
const CANCEL_INTERVAL: Duration = Duration::from_millis(50);
/// Once chat templates that had to be stopped hold this much memory, the batch ends.
const MAX_ABANDONED_BYTES: usize = 512 << 20;

/// What a batch has done.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The records in its output, those of an earlier run included.
    pub rows: usize,
    /// Those among them that have an error.
    pub failed: usize,
    /// The tokens that this run has generated.
    pub tokens_generated: usize,
    /// All that the model has computed for them.
    pub tokens_computed: usize,
    /// How long its rows took.
    pub time: Duration,
}

/// A row whose record has not been written.
struct Slot {
    entry: Entry,
    batch_line: Option<BatchLine>,
    /// `None` until the row has ended.
    record: Option<Box<Record>>,
    running: Option<Running>,
}

/// A row that has ended, and its place in the output.
struct Ended {
    place: usize,
    record: Box<Record>,
}

struct Queue<'a> {
    maker: &'a RowMaker<'a>,
    before_row: &'a mut dyn FnMut(&Engine, &Prepared),
    input: Input<'a>,
    output: Output,
    /// In input order, from the first row that has not been written.
    slots: VecDeque<Slot>,
    /// How many of them the engine has.
    unfinished: usize,
    on_end: Sender<Ended>,
    ended: Receiver<Ended>,
    tokens: usize,
    warnings: Warnings,
}

/// `total` counts the rows that `output` has already.
pub(super) fn run<'a>(
    input: Input<'a>,
    output: Output,
    maker: &'a RowMaker,
    total: Option<u64>,
    before_row: &'a mut dyn FnMut(&Engine, &Prepared),
) -> Result<Summary> {
    let (on_end, ended) = mpsc::channel();
    let slots = VecDeque::new();
    let warnings = Warnings::default();
    Queue { maker, before_row, input, output, slots, unfinished: 0, on_end, ended, tokens: 0, warnings }.run(total)
}

fn is_memory_lost() -> bool {
    TemplateAllocator::abandoned_bytes() > MAX_ABANDONED_BYTES
}

impl Queue<'_> {
    fn run(mut self, total: Option<u64>) -> Result<Summary> {
        let began = Instant::now();
        while !self.input.ended || !self.slots.is_empty() {
            if is_memory_lost() && self.slots.is_empty() {
                let problem = "chat templates that were stopped have filled the memory";
                return Err(Error::advising(problem, "mend them, or go on with {resume}"));
            }
            self.input.progress.update(self.output.written as u64, total);
            self.start_rows()?;
            let collected = self.collect();
            self.write_records()?;
            self.input.check_goes_on()?;
            collected?;
        }
        self.output.end(self.maker.access)?;
        Ok(Summary {
            rows: self.output.written,
            failed: self.output.failed,
            tokens_generated: self.tokens,
            tokens_computed: self.maker.engine.tokens_computed()?,
            time: began.elapsed(),
        })
    }

    /// The engine gets twice the rows that it runs, so that it has the next one at hand whenever one ends.
    fn has_room(&self) -> bool {
        let parallel = self.maker.engine.parallel();
        self.unfinished < 2 * parallel && self.slots.len() < WAITING_PER_ROW * parallel && !is_memory_lost()
    }

    fn start_rows(&mut self) -> Result<()> {
        let mut group = Vec::new();
        let mut indices = Vec::new();
        while self.has_room() && group.len() < self.maker.engine.parallel() && !self.input.progress.is_cancelled() {
            let Some(entry) = self.input.next(self.slots.is_empty())? else { break };
            let (readiness, batch_line) = reader::read(self.maker, &entry);
            let mut slot = Slot { entry, batch_line, record: None, running: None };
            match readiness {
                Readiness::Failed(record) => slot.record = Some(record),
                Readiness::Ready { prepared, .. } => {
                    (self.before_row)(self.maker.engine, &prepared);
                    indices.push(self.slots.len());
                    group.push(self.with_listener(*prepared));
                    self.unfinished += 1;
                }
            }
            self.slots.push_back(slot);
        }
        if !group.is_empty() {
            for (index, running) in indices.into_iter().zip(self.maker.engine.start(group)) {
                self.slots[index].running = Some(running);
            }
        }
        Ok(())
    }

    /// For the row that takes the next slot.
    fn with_listener(&self, prepared: Prepared) -> (Prepared, Listener) {
        let place = self.output.written + self.slots.len();
        let on_end = self.on_end.clone();
        let listener = move |event| {
            if let Event::Done(record) = event {
                // If nobody listens, the batch has ended for another reason.
                let _ = on_end.send(Ended { place, record });
            }
        };
        (prepared, Box::new(listener))
    }

    /// Takes the records of rows that have ended. It waits for one, unless there may be more to read.
    fn collect(&mut self) -> Result<()> {
        let may_read = self.has_room() && !self.input.ended;
        let mut next = match (self.unfinished, may_read) {
            (0, _) => None,
            (_, false) => self.ended.recv_timeout(CANCEL_INTERVAL).ok(),
            (_, true) if self.input.is_file => self.ended.try_recv().ok(),
            (_, true) => self.ended.recv_timeout(PIPE_INTERVAL).ok(),
        };
        while let Some(Ended { place, mut record }) = next {
            // A failure of the whole pass is not this row's fault. It gets no record, so that resuming runs it again.
            if record.cause().is_some_and(Error::is_of_whole_pass) {
                return record.into_result().map(drop);
            }
            let slot = &mut self.slots[place - self.output.written];
            if let Some(error) = &mut record.error {
                error.locate(&slot.entry.place(), notes::in_row(self.maker.access));
            }
            slot.record = Some(record);
            self.unfinished -= 1;
            next = self.ended.try_recv().ok();
        }
        Ok(())
    }

    /// Writes the records whose turn has come.
    fn write_records(&mut self) -> Result<()> {
        let access = self.maker.access;
        while let Some(Slot { entry, batch_line, record: Some(mut record), .. }) =
            self.slots.pop_front_if(|slot| slot.record.is_some())
        {
            labels::rename(&mut record, self.maker.shared.map_or(&[], |shared| &shared.labels))?;
            self.output.write(&record, &entry, batch_line)?;
            if let Some(error) = &record.error {
                self.warnings.add(access, error);
            } else if let Some(warning) = record.warning() {
                self.warnings.add(access, &format!("{}: {}", entry.place(), warning.spelled(notes::in_row(access))));
            }
            self.tokens += record.tokens.len();
        }
        Ok(())
    }
}
