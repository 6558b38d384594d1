//! Keeps computed prompts in a file, for later processes to go on from. It can save work, and never changes a result.

mod file;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use graph::{Node, Session, Token};
use rustc_hash::FxHashSet;
use xxhash_rust::xxh3::xxh3_128;

use self::file::{Addition, Key, Problem, Segment};

/// The first sequence of each set of adapters is saved at once. Others are saved at most this often, and at the end.
const SAVING_INTERVAL: Duration = Duration::from_secs(60);
/// A file is begun anew when it has this many segments, or when one set of adapters has outgrown its sequence.
const MAX_SEGMENTS: usize = 64;

fn has_outgrown(stored_tokens: usize, sequence_tokens: usize) -> bool {
    stored_tokens > 3 * sequence_tokens + 1024
}

/// A file of computed prompts, and how it may be used.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PromptCacheFile {
    /// Where it is, or is to be made.
    pub path: PathBuf,
    /// Whether outputs are saved with their prompts.
    pub saves_output: bool,
    /// Whether it is only read.
    pub is_read_only: bool,
}

impl PromptCacheFile {
    /// A file that is read, and that prompts are saved in.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

/// A sequence as the file knows it.
pub(crate) struct Sequence<'a> {
    /// A hash of the adapters and their scales.
    pub adapters: u64,
    pub source: &'a [Token],
    pub tokens: &'a [Token],
}

impl Sequence<'_> {
    fn key(&self, session: &Session, length: usize) -> Key {
        let context = [self.source, &[session.model().has_long_rotation(length).into()]].concat();
        Key { adapters: self.adapters, context: bytemuck::cast(xxh3_128(bytemuck::cast_slice(&context))) }
    }
}

/// A sequence that is to be saved.
struct Unsaved {
    key: Key,
    tokens: Vec<Token>,
    end: Node,
    fork: Option<Fork>,
}

/// Where a prompt leaves the file's sequences. Holding it makes recurrent layers keep a snapshot there.
pub(crate) struct Fork {
    pub node: Node,
    /// Whether the file lacks that snapshot.
    is_new: bool,
}

pub(crate) struct PromptCache {
    file: PromptCacheFile,
    identity: Vec<(&'static str, u64)>,
    note: Box<dyn Fn(&str)>,
    has_noted: bool,
    /// Whether reading found a fault that the segments' heads do not show.
    is_damaged: bool,
    adapters_saved: FxHashSet<u64>,
    last_saved: Instant,
    unsaved: Option<Unsaved>,
}

/// The segment whose sequence shares the most with `tokens`, the latest of equals, and how much it shares.
fn best_match(segments: &[Segment], key: Key, tokens: &[Token]) -> Option<(usize, usize)> {
    let shared = |segment: &Segment| segment.tokens.iter().zip(tokens).take_while(|(a, b)| a == b).count();
    let suitable = segments.iter().enumerate().filter(|(_, segment)| segment.key == key);
    let matches = suitable.map(|(index, segment)| (index, shared(segment)));
    matches.filter(|&(index, shared)| shared > segments[index].span.start).max_by_key(|&(_, shared)| shared)
}

impl PromptCache {
    /// `model` is a hash of the weights and their settings.
    pub fn new(file: PromptCacheFile, session: &Session, model: u64, note: Box<dyn Fn(&str)>) -> Self {
        let [keys, values] = session.cache_types().map(|kind| kind as u64);
        let identity = vec![
            ("another model, or other settings of it", model),
            ("other cache types", keys << 32 | values),
            ("another version of the arithmetic", kernels::ARITHMETIC_VERSION.into()),
            ("another choice of precise arithmetic", session.is_precise().into()),
        ];
        Self {
            file,
            identity,
            note,
            has_noted: false,
            is_damaged: false,
            adapters_saved: FxHashSet::default(),
            last_saved: Instant::now(),
            unsaved: None,
        }
    }

    pub fn saves_output(&self) -> bool {
        self.file.saves_output
    }

    pub fn is_read_only(&self) -> bool {
        self.file.is_read_only
    }

    /// One note is enough, however many rows there are.
    fn note_once(&mut self, words: std::fmt::Arguments) {
        if !std::mem::replace(&mut self.has_noted, true) {
            (self.note)(&format!("note: the prompt cache {} {words}", self.file.path.display()));
        }
    }

    /// Restores what the file has of `prompt` and the session lacks. `known` is a node along it.
    pub fn restore(&mut self, session: &mut Session, prompt: &Sequence, known: &Node) -> Option<Fork> {
        if self.is_damaged {
            return None;
        }
        self.try_restore(session, prompt, known).unwrap_or_else(|problem| {
            self.is_damaged = matches!(problem, Problem::Damaged);
            let is_replaced = problem.allows_replacing() && !self.file.is_read_only;
            let fate = if is_replaced { "it will be replaced" } else { "it is left as it is" };
            self.note_once(format_args!("is not used, because {problem}; {fate}"));
            None
        })
    }

    fn try_restore(&mut self, session: &mut Session, prompt: &Sequence, known: &Node) -> Result<Option<Fork>, Problem> {
        let Some(file) = file::open(&self.file.path, false)? else {
            if self.file.is_read_only {
                self.note_once(format_args!("does not exist"));
            }
            return Ok(None);
        };
        let bytes = gguf::map_file(&file)?;
        let segments = file::segments(&bytes, &self.identity)?;
        if !segments.is_empty() && segments.iter().all(|segment| segment.key.adapters != prompt.adapters) {
            self.note_once(format_args!("is not used, because it was made with other adapters or scales"));
        }
        let key = prompt.key(session, prompt.tokens.len());
        // The last token is computed again for its logits, but a decoder's first still brings the encoder's output.
        let wanted = &prompt.tokens[..(prompt.tokens.len() - 1).max(1)];
        let Some((last, shared)) = best_match(&segments, key, wanted) else { return Ok(None) };
        if prompt.key(session, shared) != key {
            return Ok(None);
        }
        let node = known.truncated(shared).extend(&prompt.tokens[known.depth().min(shared)..shared]);
        let chain: Vec<_> = std::iter::successors(Some(last), |&index| segments[index].parent).collect();
        let mut ends: Vec<_> = chain.iter().map(|&index| segments[index].span.start + 1).collect();
        ends.insert(0, shared);
        // A segment repeats the last token that it shares with its parent.
        for (&index, end) in chain.iter().zip(ends).rev() {
            let segment = &segments[index];
            let part = node.ancestor(end);
            if session.resumable_tokens(&part) < end && session.resumable_tokens(&node) < end {
                session.restore(&part, segment.span.clone(), segment.data(&bytes)?).ok_or(Problem::Damaged)?;
            }
        }
        Ok(Some(Fork { is_new: session.resumable_tokens(&node) < shared, node }))
    }

    /// Saves what is computed of `sequence`, whose last node is `end`, now or later.
    pub fn keep(&mut self, session: &Session, sequence: &Sequence, end: &Node, fork: Option<Fork>) {
        let end = end.ancestor(session.computed_tokens(end));
        // LongRoPE's long tokens are of no use until there are enough of them.
        if self.file.is_read_only || end.depth() == 0 || !end.has_own_rotation() {
            return;
        }
        let key = sequence.key(session, end.depth());
        self.unsaved = Some(Unsaved { key, tokens: sequence.tokens[..end.depth()].into(), end, fork });
        if self.adapters_saved.insert(sequence.adapters) || self.last_saved.elapsed() > SAVING_INTERVAL {
            self.flush(session);
        }
    }

    /// Saves the latest sequence, if that has been put off.
    pub fn flush(&mut self, session: &Session) {
        let Some(unsaved) = self.unsaved.take() else { return };
        match self.save(session, &unsaved) {
            Ok(()) => self.is_damaged = false,
            Err(problem) => {
                self.has_noted &= !matches!(problem, Problem::Io(_));
                self.note_once(format_args!("is not written: {problem}"));
                self.file.is_read_only = true;
            }
        }
        self.last_saved = Instant::now();
    }

    fn save(&self, session: &Session, Unsaved { key, tokens, end, fork }: &Unsaved) -> Result<(), Problem> {
        let Some(file) = file::open(&self.file.path, true)? else { return Ok(()) };
        let mut segments = match file::segments(&gguf::map_file(&file)?, &self.identity) {
            Ok(segments) if !self.is_damaged => segments,
            Err(problem) if !problem.allows_replacing() => return Err(problem),
            _ => Vec::new(),
        };
        let new_fork = fork.as_ref().filter(|fork| fork.is_new).map(|fork| fork.node.depth());
        if new_fork.is_none() && best_match(&segments, *key, tokens).is_some_and(|(_, shared)| shared == tokens.len()) {
            return Ok(());
        }
        let own = segments.iter().filter(|segment| segment.key.adapters == key.adapters);
        if segments.len() >= MAX_SEGMENTS || has_outgrown(own.map(|segment| segment.span.len()).sum(), tokens.len()) {
            segments.clear();
        }
        if segments.is_empty() {
            file.set_len(0)?;
        }
        let stored = &tokens[..new_fork.unwrap_or(usize::MAX).min(tokens.len())];
        let parent = best_match(&segments, *key, stored).filter(|&(_, shared)| shared > 1);
        let skipped = parent.map_or(0, |(_, shared)| shared - 1);
        let addition =
            Addition { key: *key, parent: parent.map(|(index, _)| index), skipped, tokens: &tokens[skipped..] };
        Ok(addition.append(&file, &self.identity, |out| session.save(end, skipped, out))?)
    }
}
