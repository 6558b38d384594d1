//! Reads the calls in a region that a delimiter has opened, and takes them back if they turn out to be malformed.

use super::{Hit, Open, Reader};
use crate::reply::arguments::{self, Found};
use crate::reply::message::Trim;

impl Reader {
    /// Reads the body of `open` up to `end`, where it has a `closer` or may go on. Returns whether there is more to scan.
    pub(super) fn go_on_with_calls(&mut self, mut open: Open, end: usize, closer: Option<Hit>) -> bool {
        let end = self.end.map_or(end, |last| last.min(end)).max(open.body);
        open.captures.extend(closer.iter().flat_map(|closer| closer.captures.clone()));
        match self.read_calls(open, end, closer.is_none(), closer.is_some()) {
            Ok(Some(length)) => self.position = closer.map_or(length, |closer| closer.span.end),
            Ok(None) => return false,
            // The closing delimiter stands inside a value.
            Err(open)
                if closer.as_ref().is_some_and(|closer| !closer.span.is_empty()) && self.is_unfinished(&open, end) =>
            {
                self.position = closer.map_or(end, |closer| closer.span.end);
                self.open = Some(*open);
            }
            Err(open) => self.give_up(*open),
        }
        true
    }

    fn is_unfinished(&self, open: &Open, end: usize) -> bool {
        open.region.parser.parse(&self.text[open.body..end], false).is_some_and(|parsed| parsed.is_unfinished)
    }

    /// Gives out the calls in the body of `open`, which ends at `end` unless it `may_grow`. The result is where they end, or
    /// `None` if they go on. A body that is malformed is an error.
    pub(super) fn read_calls(
        &mut self,
        mut open: Open,
        end: usize,
        may_grow: bool,
        is_closed: bool,
    ) -> Result<Option<usize>, Box<Open>> {
        let region = open.region.clone();
        let body = &self.text[open.body..end];
        let Some(parsed) = region.parser.parse(body, may_grow) else { return Err(open.into()) };
        let own_length = parsed.length.filter(|_| region.is_own);
        let has_junk = parsed.has_junk && region.is_own
            || own_length.is_none() && parsed.length.is_some_and(|length| !body[length..].trim().is_empty());
        let is_whole =
            !parsed.is_unfinished && (own_length.is_some() || is_closed || !may_grow && parsed.length.is_some());
        let items = region.items(parsed.value, &open.captures);
        let options = &self.rules.options;
        let mut calls: Vec<(Found, bool)> = Vec::new();
        for (index, item) in items.iter().enumerate().skip(open.calls_done) {
            let is_done = is_whole || index + 1 < items.len();
            let call = arguments::call_of(item, &options.tools, region.parser.typing(), is_done);
            // Without a marker, only a tool's name and arguments tell a call from an answer.
            let is_known = |call: &Found| arguments::function(&options.tools, &call.name).is_some();
            match call {
                Some(call) if region.is_at_start_only && !is_known(&call) => return Err(open.into()),
                Some(call) if call.has_arguments || !region.is_at_start_only => calls.push((call, is_done)),
                _ if is_done => return Err(open.into()),
                _ => {}
            }
        }
        if has_junk || items.is_empty() || !is_whole && !may_grow {
            return Err(open.into());
        }
        let has_one_call = options.has_one_call;
        for (call, is_done) in calls {
            if !has_one_call || self.draft.reply.calls.is_empty() {
                self.draft.extend_call(&call.name, &call.arguments);
            }
            if is_done {
                self.draft.end_call(true);
                open.calls_done += 1;
            }
        }
        if !is_whole {
            self.open = Some(open);
            return Ok(None);
        }
        self.draft.mark();
        Ok(Some(own_length.map_or(end, |length| open.body + length)))
    }

    /// Takes what seemed to open a call for text, and goes on reading after it.
    pub(super) fn give_up(&mut self, open: Open) {
        self.draft.end_call(false);
        self.has_given_up = true;
        self.open = open.outer.map(|outer| *outer);
        self.position = open.delimiter.end;
        let mut text = self.visible(open.delimiter);
        for marker in &open.region.markers {
            text = text.replace(marker, "");
        }
        match self.current() {
            Some(_) => self.add_text(&text),
            None => self.draft.add_content(&self.visible(open.body..self.text.len()), Trim::Always, "\n"),
        }
    }
}
