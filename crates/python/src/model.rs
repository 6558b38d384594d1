//! A loaded model, and batches on it.

use std::cell::RefCell;
use std::io::Cursor;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;

use engine::{Access, Error, Prompt, Purpose, Record};
use jobs::{Batch, RecordsTo, RowsFrom};
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use crate::errors::Failure;
use crate::forks::Owned;
use crate::requests::{Keys, RowsRequest, SetupRequest, parse};
use crate::stream::Stream;
use crate::waiting::Mailbox;

struct Loaded {
    engine: engine::Engine,
    access: Access,
    /// The engine's own, which hears of the adapters that rows open.
    mailbox: Mailbox,
}

#[pyclass(frozen, module = "runner._native")]
pub struct Engine {
    loaded: Owned<Loaded>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BatchRequest {
    rows: RowsRequest,
    keys: Keys,
    purpose: Purpose,
    labels: Vec<String>,
    limit: Option<NonZeroUsize>,
    keeps_failures: bool,
    /// Whether an embedding's floats take the place of its record.
    gives_vectors: bool,
}

#[derive(Default)]
struct Collected {
    results: Vec<Vec<u8>>,
    failure: Option<Failure>,
}

impl Loaded {
    /// A mailbox for one call, and the access that reports to it.
    fn begin_call(&self) -> (Mailbox, Access) {
        let mailbox = Mailbox::default();
        let (observer, ledger) = (Arc::new(mailbox.clone()), Default::default());
        let mut access = self.access.clone();
        (access.observer, access.ledger) = (observer, ledger);
        (mailbox, access)
    }
}

#[pymethods]
impl Engine {
    #[new]
    fn new(setup: &str, display: &Bound<PyAny>) -> PyResult<Self> {
        let request: SetupRequest = parse(setup)?;
        let mailbox = Mailbox::default();
        let own = mailbox.clone();
        let loaded = mailbox.wait_for(display, move || {
            let setup = request.setup(&own)?;
            Ok(Loaded { engine: setup.builder()?.record_hashes().load()?, access: setup.access, mailbox: own })
        })?;
        Ok(Self { loaded: Owned::new(loaded) })
    }

    /// Gives each row's record as JSON. `rows` count unless the request has a path.
    fn run(&self, request: &str, rows: &[u8], display: &Bound<PyAny>) -> PyResult<Vec<Vec<u8>>> {
        let (request, rows): (BatchRequest, _) = (parse(request)?, rows.to_vec());
        let loaded = self.loaded.get()?;
        let (engine, (mailbox, access)) = (loaded.engine.clone(), loaded.begin_call());
        let results = mailbox.wait_for(display, move || run_batch(request, rows, &engine, &access))?;
        loaded.mailbox.empty_into(display)?;
        Ok(results)
    }

    fn stream(&self, prompt: &str, keys: &str, display: &Bound<PyAny>) -> PyResult<Stream> {
        let prompt = match parse(prompt)? {
            Value::String(text) => Prompt::Text(text),
            Value::Array(messages) if messages.iter().all(Value::is_object) => Prompt::Messages(messages),
            _ => return Err(Failure::new("UsageError", "stream takes one prompt, or one list of messages").into()),
        };
        let keys = parse(keys)?;
        let loaded = self.loaded.get()?;
        let (engine, (mailbox, access)) = (loaded.engine.clone(), loaded.begin_call());
        let prepared = mailbox.wait_for(display, move || {
            let mut row = jobs::row_with_keys(prompt, keys, &engine, &access)?;
            row.purpose = Some(Purpose::Generate);
            Ok(engine.prepare(row)?)
        })?;
        loaded.mailbox.empty_into(display)?;
        Ok(Stream::start(&loaded.engine, prepared)?)
    }
}

fn run_batch(
    request: BatchRequest,
    rows: Vec<u8>,
    engine: &engine::Engine,
    access: &Access,
) -> Result<Vec<Vec<u8>>, Failure> {
    let collected = Rc::new(RefCell::new(Collected::default()));
    let shared = collected.clone();
    let take = move |record: &Record| {
        let mut collected = shared.borrow_mut();
        if let Some(error) = record.error.as_ref().filter(|_| !request.keeps_failures) {
            collected.failure = Some(Failure::of(error.cause(), error));
            return Err(Error::Interrupted);
        }
        collected.results.push(match record.embedding.as_ref().filter(|_| request.gives_vectors) {
            Some(values) => values.iter().flat_map(|value| value.to_ne_bytes()).collect(),
            None => record.to_line().into(),
        });
        Ok(())
    };
    let input = request.rows.path.clone().map_or_else(|| RowsFrom::Stream(Box::new(Cursor::new(rows))), RowsFrom::File);
    let mut batch = Batch::new(input, RecordsTo::Function(Box::new(take)));
    batch.reading = request.rows.reading();
    batch.template = request.rows.template;
    batch.keys = request.keys;
    batch.purpose = Some(request.purpose);
    batch.labels = request.labels;
    batch.limit = request.limit;
    let ended = batch.run_on(engine, access);
    let Collected { results, failure } = collected.take();
    failure.map_or(Ok(()), Err)?;
    ended?;
    Ok(results)
}
