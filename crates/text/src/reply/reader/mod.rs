//! Follows one reply through the regions of its format.

mod calls;
mod spellings;

use std::ops::Range;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::delimiter::Delimiter;
use super::format::{Format, Thinking};
use super::message::{Delta, Draft, Reply, Trim};
use super::region::{Region, Role};
use crate::Token;

/// What a row says about its reply.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Whether anything is taken for a call.
    pub reads_calls: bool,
    /// As a chat template takes them. Their schemas give arguments their types.
    pub tools: Vec<Value>,
    /// Whether every call after the first is left out.
    pub has_one_call: bool,
    /// Whether a constraint holds the answer, which is then never searched for markers or trimmed.
    pub is_verbatim: bool,
    /// Whether special tokens that are no markers stay in the text.
    pub shows_special: bool,
    /// What the ids of calls are made from.
    pub id_seed: u64,
}

#[derive(Clone)]
struct Rules {
    format: Arc<Format>,
    regions: Vec<Arc<Region>>,
    options: Options,
}

/// A token that is a marker, or that ends the reply.
#[derive(Clone)]
struct Control {
    span: Range<usize>,
    is_hidden: bool,
}

/// A region that a delimiter has opened.
#[derive(Clone)]
struct Open {
    region: Arc<Region>,
    delimiter: Range<usize>,
    body: usize,
    captures: Map<String, Value>,
    /// How many calls of its body have ended.
    calls_done: usize,
    /// The thinking that it has broken into, which goes on if it turns out to be no call.
    outer: Option<Box<Open>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    Open,
    Close,
    LeaveOut,
}

struct Hit {
    action: Action,
    region: Arc<Region>,
    span: Range<usize>,
    body: usize,
    captures: Map<String, Value>,
}

/// Reads one reply. A clone goes its own way, as a beam does.
#[derive(Clone)]
pub struct Reader {
    rules: Arc<Rules>,
    /// All that has come, special tokens included, and how much of it has been read.
    text: String,
    position: usize,
    controls: Vec<Control>,
    open: Option<Open>,
    has_thought: bool,
    /// Whether a call was malformed. Its text must not be read again as a call without markers.
    has_given_up: bool,
    /// Where the first end token stands.
    end: Option<usize>,
    draft: Draft,
}

impl Reader {
    /// For a reply that has not begun.
    pub fn new(format: &Arc<Format>, options: Options) -> Self {
        let mut regions = format.regions.clone();
        if options.reads_calls {
            regions.extend(format.call_forms().iter().map(|form| form.region.clone()));
        }
        let mut draft = Draft::default();
        draft.id_seed = options.id_seed;
        let rules = Rules { format: format.clone(), regions, options }.into();
        Self {
            rules,
            text: String::new(),
            position: 0,
            controls: Vec::new(),
            open: None,
            has_thought: false,
            has_given_up: false,
            end: None,
            draft,
        }
    }

    /// What `text` says, as a whole reply.
    pub fn read(mut self, text: &str) -> Reply {
        self.text += text;
        let controls = self.rules.format.controls_in(text);
        self.controls.extend(controls.into_iter().map(|(span, _)| Control { span, is_hidden: false }));
        self.finish(false).0
    }

    /// Reads what `prompt` has of the assistant's message, such as the marker that opens its thinking. If the prompt goes on
    /// with a message, `begun` is that one's text.
    pub fn follow(&mut self, prompt: &[Token], begun: &str) {
        // No template writes more than this between the anchor and the reply.
        const LONGEST_OPENING: usize = 256;
        let rules = self.rules.clone();
        let Some(tokenizer) = &rules.format.tokenizer else { return };
        let mut bytes = Vec::new();
        let mut spans = Vec::new();
        for &token in &prompt[prompt.len().saturating_sub(begun.len() + LONGEST_OPENING)..] {
            let start = bytes.len();
            bytes.extend(tokenizer.bytes(token));
            spans.extend(rules.format.is_control(token).then_some(start..bytes.len()));
        }
        // The first token may begin inside a character.
        self.text =
            bytes.utf8_chunks().flat_map(|chunk| [chunk.valid().into(), "?".repeat(chunk.invalid().len())]).collect();
        self.controls = spans.into_iter().map(|span| Control { span, is_hidden: true }).collect();
        self.position = self.start_of_message(begun);
        self.scan(true);
        self.draft.forget();
        self.controls.push(Control { span: self.position..self.text.len(), is_hidden: true });
        self.controls.sort_by_key(|control| control.span.start);
    }

    fn start_of_message(&mut self, begun: &str) -> usize {
        let anchors = |anchor| {
            std::iter::successors(self.find(anchor, 0), |last| self.find(anchor, last.0.end.max(last.0.start + 1)))
        };
        if let Some((anchor, ..)) = self.rules.format.anchor.as_ref().and_then(|anchor| anchors(anchor).last()) {
            return anchor.end;
        }
        let before = self.text.trim_end().strip_suffix(begun.trim()).unwrap_or(&self.text);
        let ends_with = |delimiter: &Option<Delimiter>| {
            let example = delimiter.as_ref()?.example().filter(|example| !example.trim().is_empty())?;
            before.trim_end().strip_suffix(example.trim()).map(str::len)
        };
        let thinking = || self.rules.regions.iter().filter(|region| region.role == Role::Reasoning);
        self.has_thought = thinking().any(|region| ends_with(&region.close).is_some());
        thinking().find_map(|region| ends_with(&region.open)).unwrap_or(if begun.is_empty() {
            self.text.len()
        } else {
            before.len()
        })
    }

    /// What the reply's thinking stands between, if it is thinking or may yet begin to.
    pub fn thinking(&self) -> Option<Thinking> {
        let close_of = |region: &Region| region.close.as_ref()?.example().filter(|close| !close.is_empty());
        if let Some(region) = self.current().filter(|region| region.role == Role::Reasoning) {
            return Some(Thinking { open: None, close: close_of(region)? });
        }
        let is_own = |region: &&Arc<Region>| region.role == Role::Reasoning && !region.is_at_start_only;
        let region =
            self.rules.regions.iter().find(is_own).filter(|_| !self.has_thought && !self.draft.has_content())?;
        Some(Thinking { open: Some(region.open.as_ref()?.example()?), close: close_of(region)? })
    }

    /// What it reads by.
    pub fn format(&self) -> &Format {
        &self.rules.format
    }

    /// Whether the `next` character would be thinking, or the white space after that.
    pub(crate) fn is_before_answer(&self, next: char) -> bool {
        let is_in_between =
            self.has_thought && self.open.is_none() && !self.draft.has_content() && self.draft.reply.calls.is_empty();
        self.is_thinking() || is_in_between && next.is_whitespace()
    }

    pub(crate) fn is_thinking(&self) -> bool {
        self.current().is_some_and(|region| region.role == Role::Reasoning)
    }

    /// Takes more text, which came as ordinary tokens.
    pub fn push_text(&mut self, text: &str) {
        self.text += text;
        self.scan(true);
    }

    /// Takes a token that [is a control token](Format::is_control) or that `is_end`.
    pub(crate) fn push_control(&mut self, spelling: &str, is_special: bool, is_end: bool) {
        let start = self.text.len();
        let is_hidden = is_end || is_special && !self.rules.options.shows_special;
        self.controls.push(Control { span: start..start + spelling.len(), is_hidden });
        self.end = self.end.or(is_end.then_some(start));
        self.push_text(spelling);
    }

    /// What has become final since the last call.
    pub fn take_deltas(&mut self) -> Vec<Delta> {
        std::mem::take(&mut self.draft.deltas)
    }

    /// The whole reply, and the deltas that have not been taken. If it `is_cut_off`, a call that is not closed is no call.
    pub fn finish(mut self, is_cut_off: bool) -> (Reply, Vec<Delta>) {
        loop {
            self.scan(false);
            let Some(open) = self.open.take_if(|open| open.region.role == Role::Calls) else { break };
            let end = self.end.unwrap_or(self.text.len()).max(open.body);
            match self.read_calls(open, end, false, !is_cut_off) {
                Ok(_) => self.position = end,
                Err(open) => self.give_up(*open),
            }
        }
        if self.current().is_some_and(|region| region.role == Role::Content && region.trim == Trim::AtMarkers) {
            self.draft.end_content();
        }
        if self.draft.reply == Reply::default() && self.rules.regions.iter().all(|region| region.open.is_some()) {
            // The format has no place for text outside its fields, and the model has written none of them.
            self.draft.add_content(&self.visible(0..self.text.len()), Trim::Always, "");
        }
        (self.draft.reply, self.draft.deltas)
    }

    /// The region that text now goes to.
    fn current(&self) -> Option<&Arc<Region>> {
        self.open
            .as_ref()
            .map(|open| &open.region)
            .or_else(|| self.rules.regions.iter().find(|region| region.open.is_none()))
    }

    fn visible(&self, span: Range<usize>) -> String {
        let mut text = String::new();
        let mut start = span.start;
        for control in self.controls.iter().filter(|control| control.is_hidden && control.span.start < span.end) {
            text += &self.text[start..control.span.start.max(start)];
            start = control.span.end.clamp(start, span.end);
        }
        text + &self.text[start..span.end]
    }

    /// The first match of `delimiter` in which every control token is really that token: its span, its body and its groups.
    fn find(&self, delimiter: &Delimiter, mut from: usize) -> Option<(Range<usize>, usize, Map<String, Value>)> {
        while from <= self.text.len() {
            let found = delimiter.find(&self.text, self.text.ceil_char_boundary(from))?;
            let span = found.get(0)?.range();
            let is_real = |(inside, _): &(Range<usize>, Token)| {
                self.controls.iter().any(|control| control.span == (span.start + inside.start..span.start + inside.end))
            };
            if self.rules.format.controls_in(&self.text[span.clone()]).iter().all(is_real) {
                let group = |name: &str| Some((name.to_owned(), json!(found.name(name)?.as_str())));
                let body = found.name("body").map_or(span.end, |body| body.start());
                return Some((span, body, delimiter.group_names().filter_map(group).collect()));
            }
            from = span.start + 1;
        }
        None
    }

    /// The delimiters that count in the current region.
    fn watched(&self) -> Vec<(Action, &Arc<Region>, &Delimiter)> {
        let current = self.current();
        let mut watched =
            Vec::from_iter(current.and_then(|region| Some((Action::Close, region, region.close.as_ref()?))));
        let role = current.map(|region| region.role);
        if role == Some(Role::Calls) || self.rules.options.is_verbatim && self.draft.has_content() {
            return watched;
        }
        for region in &self.rules.regions {
            let may_open = match self.open {
                None => !region.is_at_start_only || !self.draft.has_content() && !self.has_given_up,
                // Qwen3.5 may begin a call without closing its thinking.
                Some(_) => role == Some(Role::Reasoning) && region.role == Role::Calls && !region.is_at_start_only,
            };
            watched.extend(region.open.as_ref().filter(|_| may_open).map(|open| (Action::Open, region, open)));
            watched.extend(region.any_marker.as_ref().map(|marker| (Action::LeaveOut, region, marker)));
        }
        watched
    }

    /// The first delimiter that more text cannot change, or else the place up to which none can begin.
    fn next_hit(&self, may_grow: bool) -> Result<Hit, usize> {
        let mut hits = Vec::new();
        let mut certain = self.text.len();
        let mut is_waiting = false;
        for (action, region, delimiter) in self.watched() {
            let needs_start = action == Action::Open && region.is_at_start_only;
            let counts = |start: usize| !needs_start || self.visible(self.position..start).trim().is_empty();
            let found = self.find(delimiter, self.position);
            let found = found.filter(|(span, ..)| {
                counts(span.start) && (!span.is_empty() || self.open.is_some() && action == Action::Close)
            });
            let unfinished = if may_grow { delimiter.unfinished_at(&self.text, self.position) } else { usize::MAX };
            let is_settled = |(span, ..): &(Range<usize>, usize, _)| {
                delimiter.is_lazy() && span.start == unfinished && span.end < self.text.len()
            };
            if unfinished <= certain && counts(unfinished) && !found.as_ref().is_some_and(is_settled) {
                certain = unfinished;
                is_waiting = true;
            }
            hits.extend(found.map(|(span, body, captures)| Hit {
                action,
                region: region.clone(),
                span,
                body,
                captures,
            }));
        }
        let first = hits.into_iter().min_by_key(|hit| (hit.span.start, std::cmp::Reverse(hit.span.end), hit.action));
        first.filter(|hit| hit.span.start < certain || !is_waiting).ok_or(certain)
    }

    fn scan(&mut self, may_grow: bool) {
        loop {
            let hit = self.next_hit(may_grow);
            let end = hit.as_ref().map_or_else(|&certain| certain, |hit| hit.span.start);
            if let Some(open) = self.open.take_if(|open| open.region.role == Role::Calls) {
                if self.go_on_with_calls(open, end, hit.ok()) {
                    continue;
                }
                return;
            }
            self.add_text(&self.visible(self.position..end));
            self.position = end;
            let Ok(Hit { action, region, span, body, captures }) = hit else { return };
            // The text before it may have been the first of a verbatim answer.
            if action != Action::Close && self.rules.options.is_verbatim && self.draft.has_content() {
                continue;
            }
            self.position = if action == Action::Open { body } else { span.end };
            match action {
                Action::Open => {
                    self.has_thought |= region.role == Role::Reasoning;
                    if region.role != Role::Calls {
                        self.draft.mark();
                    }
                    let outer = self.open.take().map(Box::new);
                    self.open = Some(Open { region, delimiter: span, body, captures, calls_done: 0, outer });
                }
                Action::Close => {
                    self.open = None;
                    self.draft.mark();
                }
                Action::LeaveOut if self.open.is_none() && !self.draft.has_content() => self.draft.mark(),
                Action::LeaveOut => {}
            }
        }
    }

    fn add_text(&mut self, text: &str) {
        let Some(region) = self.current().cloned() else { return };
        match region.role {
            Role::Reasoning => self.draft.add_reasoning(text, region.trim, &region.separator),
            Role::Content if self.rules.options.is_verbatim => {
                let is_after_thinking = self.has_thought && !self.draft.has_content();
                self.draft.add_content(
                    if is_after_thinking { text.trim_start_matches('\n') } else { text },
                    Trim::Never,
                    "",
                );
            }
            Role::Content => self.draft.add_content(text, region.trim, &region.separator),
            Role::Calls | Role::Other => {}
        }
    }
}
