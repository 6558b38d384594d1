//! Opens a model from one file, or from the parts of a split one.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Error, Metadata, Tensor, map_file, parse::parse};

/// An open GGUF file: its metadata, and its tensors in place.
#[derive(Clone, Debug)]
pub struct Gguf {
    /// Its keys and values. Changing them does not change the file.
    pub metadata: Metadata,
    tensors: Vec<Tensor>,
    by_name: HashMap<String, usize>,
    size: usize,
    paths: Vec<PathBuf>,
}

impl Gguf {
    /// Opens `path`, and the other parts beside it if it is the first part of a split model.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut whole = Self::from_file(&File::open(path)?)?;
        whole.paths.push(path.into());
        let parts = whole.metadata.get::<usize>("split.count")?.unwrap_or(1);
        if parts <= 1 {
            return Ok(whole);
        }
        let suffix = |part: usize| format!("-{part:05}-of-{parts:05}.gguf");
        let stem = path.file_name().and_then(|name| name.to_str()?.strip_suffix(&suffix(1)));
        let stem = stem.filter(|_| matches!(whole.metadata.get("split.no"), Ok(Some(0u32)))).ok_or_else(|| {
            Error::Split(format!("this is one of {parts} parts; give the first, whose name ends in {}", suffix(1)))
        })?;
        for number in 2..=parts {
            let path = path.with_file_name(format!("{stem}{}", suffix(number)));
            whole.append(&path, number).map_err(|problem| Error::Part { path, problem: problem.into() })?;
        }
        Ok(whole)
    }

    /// Reads a single, already open file.
    pub fn from_file(file: &File) -> Result<Self, Error> {
        if !file.metadata()?.is_file() {
            return Err(Error::NotGguf("it is a folder, a pipe or a device"));
        }
        let map = Arc::new(map_file(file)?);
        let header = parse(&map)?;
        let mut gguf = Self {
            metadata: header.metadata,
            tensors: Vec::new(),
            by_name: HashMap::new(),
            size: map.len(),
            paths: Vec::new(),
        };
        for (info, range) in header.tensors {
            gguf.add(Tensor { info, map: map.clone(), range })?;
        }
        Ok(gguf)
    }

    fn append(&mut self, path: &Path, number: usize) -> Result<(), Error> {
        let part = Self::from_file(&File::open(path)?)?;
        if part.metadata.get("split.no")? != Some(number - 1) {
            return Err(Error::Split(format!("its metadata says that it is not part {number}")));
        }
        self.size += part.size;
        self.paths.push(path.into());
        part.tensors.into_iter().try_for_each(|tensor| self.add(tensor))
    }

    fn add(&mut self, tensor: Tensor) -> Result<(), Error> {
        if self.by_name.insert(tensor.name.clone(), self.tensors.len()).is_some() {
            return Err(Error::Damaged(format!("the tensor {} appears twice", tensor.name)));
        }
        self.tensors.push(tensor);
        Ok(())
    }

    /// The tensor called `name`, if there is one.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.by_name.get(name).map(|&index| &self.tensors[index])
    }

    /// All tensors, in the order of their data.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The files that [`Gguf::open`] has read.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Bytes on disk, over all parts.
    pub fn size(&self) -> usize {
        self.size
    }
}
