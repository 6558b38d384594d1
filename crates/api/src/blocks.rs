//! A reply as a list of blocks, which is how the Responses API and the Messages API give it.

use engine::{Delta, Reply};

#[derive(Clone, PartialEq)]
pub(crate) enum Kind {
    Reasoning,
    Content,
    Call { id: String, name: String },
}

#[derive(Clone)]
pub(crate) struct Block {
    pub kind: Kind,
    /// For a call, its arguments.
    pub text: String,
    /// Whether it is a call that turned out to be malformed.
    pub is_abandoned: bool,
}

/// What a stream tells of the block at an index.
pub(crate) enum Change {
    Begun(usize),
    Grown(usize, String),
    Ended(usize),
}

#[derive(Default)]
pub(crate) struct Blocks {
    pub list: Vec<Block>,
    is_last_open: bool,
}

impl Blocks {
    /// A reply that says nothing has one empty block of content.
    pub fn of(reply: &Reply) -> Self {
        let texts = [(Kind::Reasoning, &reply.reasoning), (Kind::Content, &reply.content)];
        let calls = reply
            .calls
            .iter()
            .map(|call| (Kind::Call { id: call.id.clone(), name: call.name.clone() }, &call.arguments));
        let block = |(kind, text): (Kind, &String)| Block { kind, text: text.clone(), is_abandoned: false };
        let list = texts.into_iter().filter(|(_, text)| !text.is_empty()).chain(calls).map(block).collect();
        let mut blocks = Self { list, is_last_open: false };
        blocks.finish();
        blocks
    }

    pub fn add(&mut self, delta: &Delta) -> Vec<Change> {
        let mut changes = Vec::new();
        let (kind, text) = match delta {
            Delta::Reasoning(text) => (Some(Kind::Reasoning), text.as_str()),
            Delta::Content(text) => (Some(Kind::Content), text.as_str()),
            Delta::Call { id, name } => (Some(Kind::Call { id: id.clone(), name: name.clone() }), ""),
            Delta::Arguments(text) => (None, text.as_str()),
            Delta::CallEnd { is_valid } => {
                self.list.last_mut().into_iter().for_each(|call| call.is_abandoned = !is_valid);
                return Vec::from_iter(self.end_last());
            }
            _ => return changes,
        };
        let goes_on = |kind: &Kind| self.is_last_open && self.list.last().is_some_and(|last| last.kind == *kind);
        if let Some(kind) = kind.filter(|kind| !goes_on(kind)) {
            changes.extend(self.end_last());
            changes.push(self.begin(kind));
        }
        if let Some(last) = self.list.last_mut().filter(|_| !text.is_empty()) {
            last.text += text;
            changes.push(Change::Grown(self.list.len() - 1, text.into()));
        }
        changes
    }

    /// Notes that the reply has ended.
    pub fn finish(&mut self) -> Vec<Change> {
        let begun = self.list.is_empty().then(|| self.begin(Kind::Content));
        begun.into_iter().chain(self.end_last()).collect()
    }

    fn begin(&mut self, kind: Kind) -> Change {
        self.list.push(Block { kind, text: String::new(), is_abandoned: false });
        self.is_last_open = true;
        Change::Begun(self.list.len() - 1)
    }

    fn end_last(&mut self) -> Option<Change> {
        std::mem::take(&mut self.is_last_open).then(|| Change::Ended(self.list.len() - 1))
    }
}
