//! The pieces of one row's text, as they come.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};

use engine::{Engine, Error, Event, Prepared, Running};
use pyo3::prelude::*;

use crate::errors::Failure;
use crate::forks::{Busy, Owned};
use crate::waiting::{TIDYING_TIME, WAKING_INTERVAL, lock, receive};

struct Started {
    events: Mutex<Receiver<Event>>,
    /// Dropping them cancels the row.
    running: Mutex<Vec<Running>>,
}

#[pyclass(frozen, module = "runner._native")]
pub struct Stream {
    started: Owned<Started>,
}

impl Stream {
    pub fn start(engine: &Engine, prepared: Prepared) -> Result<Self, Failure> {
        let (sender, events) = mpsc::channel();
        let mut busy = Some(Busy::begin()?);
        let listener = move |event| {
            busy.take_if(|_| matches!(event, Event::Done(_)));
            // If the receiver is gone, the row is being cancelled.
            let _ = sender.send(event);
        };
        let running = engine.start(vec![(prepared, Box::new(listener))]);
        Ok(Self { started: Owned::new(Started { events: events.into(), running: running.into() }) })
    }
}

#[pymethods]
impl Stream {
    /// Whether the row has ended, and then its record as JSON or else the next piece.
    fn next(&self, py: Python) -> PyResult<(bool, String)> {
        loop {
            match receive(py, &self.started.get()?.events, WAKING_INTERVAL) {
                Ok(Event::Text(text)) => return Ok((false, text)),
                Ok(Event::Done(record)) => return Ok((true, record.into_result().map_err(Failure::from)?.to_line())),
                Err(RecvTimeoutError::Disconnected) => return Err(Failure::from(Error::Stopped).into()),
                Ok(_) | Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            }
        }
    }

    /// It waits for the row's end, so that a fork may follow.
    fn cancel(&self, py: Python) {
        let Ok(started) = self.started.get() else { return };
        lock(&started.running).clear();
        while receive(py, &started.events, TIDYING_TIME).is_ok() {}
    }
}
