//! The model that an adapter is converted for.

use std::path::Path;

use ggml::Codec;
use gguf::names::{EMBEDDING, HEAD};
use gguf::{Gguf, Metadata};
use graph::Family;

use crate::arranged::Arranged;
use crate::json::Json;
use crate::layout::Layout;
use crate::{Error, config};

/// The model that an adapter is for.
pub enum Base<'a> {
    /// Its GGUF file.
    Gguf(&'a Gguf),
    /// A folder with its config.json.
    Folder(&'a Path),
}

/// What is known of that model.
pub(super) struct BaseModel<'a> {
    pub file: Option<&'a Gguf>,
    settings: Metadata,
    pub family: &'static Family,
    pub vocabulary: Option<usize>,
    pub is_tied: bool,
}

impl<'a> BaseModel<'a> {
    pub fn new(base: Base<'a>) -> Result<Self, Error> {
        match base {
            Base::Gguf(file) => {
                let architecture: &str = file.metadata.require("general.architecture")?;
                let unknown = || Error::Architecture(architecture.into());
                Ok(Self {
                    file: Some(file),
                    settings: file.metadata.clone(),
                    family: Family::of_architecture(architecture).ok_or_else(unknown)?,
                    vocabulary: file.tensor(EMBEDDING).and_then(|table| table.shape.get(1).copied()),
                    is_tied: file.tensor(HEAD).is_none(),
                })
            }
            Base::Folder(folder) => {
                let (family, checkpoint) = config::read(&Json::required(folder, "config.json")?)?;
                Ok(Self {
                    file: None,
                    settings: checkpoint.metadata,
                    family,
                    vocabulary: Some(checkpoint.vocabulary),
                    is_tied: checkpoint.is_tied,
                })
            }
        }
    }

    pub fn layout(&self) -> Layout<'_> {
        Layout { family: self.family, settings: &self.settings }
    }

    /// PEFT saves the frozen embeddings beside any adapter on them. A copy that changes nothing is left out.
    pub fn already_has(&self, name: &str, stored: &Arranged) -> Result<bool, Error> {
        let may_be_shared = name == HEAD || name.ends_with(EMBEDDING);
        let tensor = self.file.and_then(|file| file.tensor(name).or(file.tensor(EMBEDDING).filter(|_| may_be_shared)));
        let Some(tensor) = tensor.filter(|tensor| tensor.shape == stored.shape) else { return Ok(false) };
        let (Some(our_codec), Some(their_codec)) = (Codec::of(tensor.kind), Codec::of(stored.kind)) else {
            return Ok(false);
        };
        let data = stored.read()?;
        let rows: usize = stored.shape[1..].iter().product();
        let mut ours = vec![0.0; stored.shape[0]];
        let mut theirs = ours.clone();
        for (our_row, their_row) in tensor.data().chunks(tensor.data().len() / rows).zip(data.chunks(data.len() / rows))
        {
            our_codec.decode(our_row, &mut ours);
            their_codec.decode(their_row, &mut theirs);
            if ours != theirs {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
