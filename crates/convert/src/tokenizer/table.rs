//! The vocabulary while it is put together.

use std::path::{Path, PathBuf};

use gguf::{Metadata, Strings};
use text::Kind;

use crate::Error;

pub(super) struct Entry {
    pub piece: String,
    pub score: f32,
    pub kind: Kind,
}

/// One entry for each row of the embeddings.
pub(super) struct Table {
    folder: PathBuf,
    pub entries: Vec<Entry>,
}

impl Table {
    pub fn new(folder: &Path, size: usize) -> Self {
        let padding = |id| Entry { piece: format!("[PAD{id}]"), score: -1e4, kind: Kind::Unused };
        Self { folder: folder.into(), entries: (0..size).map(padding).collect() }
    }

    pub fn put(&mut self, id: usize, piece: &str, score: f32, kind: Kind) -> Result<(), Error> {
        let size = self.entries.len();
        let Some(entry) = self.entries.get_mut(id) else {
            let problem = format!("the token {piece:?} has id {id}, but the model has only {size} embeddings");
            return Err(Error::file(&self.folder, problem));
        };
        *entry = Entry { piece: piece.into(), score, kind };
        Ok(())
    }

    pub fn find(&self, piece: &str) -> Option<usize> {
        self.entries.iter().rposition(|entry| entry.piece == piece)
    }

    pub fn store(&self, metadata: &mut Metadata) -> Result<(), Error> {
        let kinds: Vec<_> = self.entries.iter().map(|entry| entry.kind as i32).collect();
        let scores: Vec<_> = self.entries.iter().map(|entry| entry.score).collect();
        metadata.set("tokenizer.ggml.tokens", self.entries.iter().map(|entry| &entry.piece).collect::<Strings>());
        metadata.set("tokenizer.ggml.token_type", &kinds[..]);
        if !matches!(metadata.get("tokenizer.ggml.model")?, Some("gpt2" | "bert")) {
            metadata.set("tokenizer.ggml.scores", &scores[..]);
        }
        Ok(())
    }
}
