//! The names of repositories.

use std::path::{Component, Path};

/// `OWNER/NAME`, with an optional `@REVISION`.
#[derive(Clone)]
pub struct RepoId {
    pub(crate) owner: String,
    pub(crate) name: String,
    pub(crate) revision: String,
}

/// Whether `name`, joined to a folder, is inside that folder.
pub(crate) fn stays_inside(name: &str) -> bool {
    !name.is_empty()
        && !name.contains('\\')
        && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

impl RepoId {
    /// `None` if `text` is not of this form.
    pub fn parse(text: &str) -> Option<Self> {
        let (id, revision) = text.split_once('@').unwrap_or((text, "main"));
        let (owner, name) = id.split_once('/')?;
        let is_word = |word: &str| {
            !word.starts_with('.')
                && !word.is_empty()
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        (is_word(owner) && is_word(name) && stays_inside(revision)).then(|| Self {
            owner: owner.into(),
            name: name.into(),
            revision: revision.into(),
        })
    }

    /// The name, without its owner.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn folder_name(&self) -> String {
        format!("models--{}--{}", self.owner, self.name)
    }
}

impl std::fmt::Display for RepoId {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}/{}", self.owner, self.name)
    }
}
