//! The names of repositories.

use std::path::{Component, Path};

/// `OWNER/NAME`, with an optional `@REVISION`. The oldest models, such as `gpt2`, have no owner.
#[derive(Clone)]
pub struct RepoId {
    owner: Option<String>,
    name: String,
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
        let (owner, name) = id.split_once('/').map_or((None, id), |(owner, name)| (Some(owner), name));
        let is_word = |word: &str| {
            !word.starts_with('.')
                && !word.is_empty()
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        (owner.is_none_or(is_word) && is_word(name) && stays_inside(revision)).then(|| Self {
            owner: owner.map(String::from),
            name: name.into(),
            revision: revision.into(),
        })
    }

    /// The name, without its owner.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it names an owner.
    pub fn has_owner(&self) -> bool {
        self.owner.is_some()
    }

    pub(crate) fn folder_name(&self) -> String {
        format!("models--{}", self.to_string().replace('/', "--"))
    }
}

impl std::fmt::Display for RepoId {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.owner {
            Some(owner) => write!(out, "{owner}/{}", self.name),
            None => out.write_str(&self.name),
        }
    }
}
