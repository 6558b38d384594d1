//! The model that an adapter is converted for.

use std::path::Path;

use ggml::Codec;
use gguf::names::{EMBEDDING, HEAD};
use gguf::{Gguf, Metadata};
use graph::{Family, HeadConfig};
use text::Tokenizer;

use crate::arranged::Arranged;
use crate::json::Json;
use crate::layout::Layout;
use crate::{Error, config, generation, head, tokenizer};

/// The model that an adapter is for.
#[derive(Clone, Copy)]
pub enum Base<'a> {
    /// Its GGUF file.
    Gguf(&'a Gguf),
    /// A folder with its config.json, and its tokenizer if it has one.
    Folder(&'a Path),
}

/// What is known of that model.
pub(super) struct BaseModel<'a> {
    source: Base<'a>,
    settings: Metadata,
    pub family: &'static Family,
    pub vocabulary: Option<usize>,
    pub is_tied: bool,
}

impl<'a> BaseModel<'a> {
    pub fn new(base: Base<'a>) -> Result<Self, Error> {
        match base {
            Base::Gguf(file) => {
                let architecture = file.metadata.architecture()?;
                let unknown = || Error::Architecture(architecture.into());
                Ok(Self {
                    source: base,
                    settings: file.metadata.clone(),
                    family: Family::of_architecture(architecture).ok_or_else(unknown)?,
                    vocabulary: file.tensor(EMBEDDING).and_then(|table| table.shape.get(1).copied()),
                    is_tied: file.tensor(HEAD).is_none(),
                })
            }
            Base::Folder(folder) => {
                let (family, checkpoint) = config::read(&Json::required(folder, "config.json")?)?;
                Ok(Self {
                    source: base,
                    settings: checkpoint.metadata,
                    family,
                    vocabulary: Some(checkpoint.vocabulary),
                    is_tied: checkpoint.is_tied,
                })
            }
        }
    }

    /// `None` for a folder without one.
    pub fn tokenizer(&self) -> Result<Option<Tokenizer>, Error> {
        match (self.source, self.vocabulary) {
            (Base::Gguf(file), _) => Ok(Some(Tokenizer::load(&file.metadata)?)),
            (Base::Folder(folder), Some(size)) if tokenizer::is_in(folder) => {
                let model = config::with_text_config(Json::required(folder, "config.json")?)?;
                Ok(Some(tokenizer::convert(folder, self.family, &model, &generation::read(folder)?, size)?.tokenizer))
            }
            _ => Ok(None),
        }
    }

    pub fn head(&self) -> Result<HeadConfig, Error> {
        match self.source {
            Base::Gguf(file) => HeadConfig::read(&file.metadata).map_err(|error| Error::file("the base model", error)),
            Base::Folder(folder) => head::of_model(folder, &Json::required(folder, "config.json")?),
        }
    }

    pub fn layout(&self) -> Layout<'_> {
        Layout { family: self.family, settings: &self.settings }
    }

    /// PEFT saves the frozen embeddings beside any adapter on them. A copy that changes nothing is left out.
    pub fn already_has(&self, name: &str, stored: &Arranged) -> Result<bool, Error> {
        let may_be_shared = name == HEAD || name.ends_with(EMBEDDING);
        let Base::Gguf(file) = self.source else { return Ok(false) };
        let tensor = file.tensor(name).or(file.tensor(EMBEDDING).filter(|_| may_be_shared));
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
