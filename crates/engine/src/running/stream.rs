//! What a running row gives back.

use std::sync::mpsc::Receiver;

use graph::Token;
use text::reply::Delta;

use crate::rows::record::{Candidate, Record};

/// News of one row.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// More text that is final. The pieces add up to the record's text.
    Text(String),
    /// More tokens that are final. The pieces add up to the record's tokens.
    Tokens(Vec<Token>),
    /// In a chat, more of the thinking, the content or a call. The pieces add up to the record's message.
    Reply(Vec<Delta>),
    /// With the setting `logprobs`, those of the latest tokens, ahead of their text. Beams have them only in the record.
    Logprobs(Vec<Step>),
    /// The row has ended, with success or with an error. Every row gets exactly one, as its last event.
    Done(Box<Record>),
}

/// A generated token with its log-probability.
#[derive(Debug)]
#[non_exhaustive]
pub struct Step {
    /// The token.
    pub token: Token,
    /// Its log-probability before any penalty or temperature.
    pub logprob: f32,
    /// With the setting `top_logprobs`, the likeliest tokens in its place, best first.
    pub candidates: Vec<Candidate>,
}

/// Is called with a row's events, on the engine's thread. Every row waits while it runs, so it should only pass them on.
pub type Listener = Box<dyn FnMut(Event) + Send>;

/// A row that has been started. Dropping this cancels the row, unless it has ended.
pub struct Running {
    pub(crate) cancel: Box<dyn Fn() + Send + Sync>,
}

impl Drop for Running {
    fn drop(&mut self) {
        (self.cancel)();
    }
}

/// The events of one row, which `next` waits for. Dropping this cancels the row.
pub struct Stream {
    pub(crate) events: Receiver<Event>,
    pub(crate) _running: Vec<Running>,
}

impl Iterator for Stream {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        self.events.recv().ok()
    }
}
