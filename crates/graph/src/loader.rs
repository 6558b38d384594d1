//! Hands out a file's settings and tensors, checked, and notices the tensors that nobody asked for.

use gguf::names::UNSCALED;
use gguf::{FromValue, Gguf, Tensor, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::matrix::{Floats, Matrix, Role, Target};
use crate::{AdapterFile, Error};

const MAX_SIZE: usize = 1 << 24;

/// A number or a flag that a file gives once for all blocks, or as a list with one for each.
pub(crate) enum ByBlock {
    All(usize),
    Each(Vec<usize>),
}

impl FromValue<'_> for ByBlock {
    const EXPECTED: &'static str = "a whole number, or a list of whole numbers or flags";

    fn from_value(value: &Value) -> Option<Self> {
        let number = |item: Value| bool::from_value(&item).map(usize::from).or(usize::from_value(&item));
        match value.items() {
            Some(items) => items.map(number).collect::<Option<_>>().map(Self::Each),
            None => usize::from_value(value).map(Self::All),
        }
    }
}

pub(crate) struct Loader<'a> {
    pub file: &'a Gguf,
    pub architecture: &'a str,
    /// Whole tensors that adapters bring in place of the file's. The last adapter wins.
    replacements: FxHashMap<&'a str, &'a Tensor>,
    /// The tensors that the file holds fused into larger ones.
    parts: FxHashMap<String, Tensor>,
    used: FxHashSet<String>,
    targets: FxHashMap<String, Target>,
    /// The matrices of the model that this one is a variant of.
    pub base: Option<&'a FxHashMap<String, Target>>,
    pub is_encoder_only: bool,
    /// Whether a head of another kind takes the place of the logits.
    pub has_readout: bool,
    /// What the file left ambiguous, and how it was read.
    pub notes: Vec<String>,
    /// The settings that the file lacks, and that were read from tensors which merging may change.
    pub inferred_flags: Vec<(&'static str, bool)>,
}

impl<'a> Loader<'a> {
    pub fn new(file: &'a Gguf, architecture: &'a str, adapters: &'a [&AdapterFile]) -> Self {
        let replacements = adapters.iter().flat_map(|adapter| adapter.replacements());
        let replacements = replacements.map(|tensor| (tensor.name.as_str(), tensor)).collect();
        Self {
            file,
            architecture,
            replacements,
            parts: FxHashMap::default(),
            used: FxHashSet::default(),
            targets: FxHashMap::default(),
            base: None,
            is_encoder_only: false,
            has_readout: false,
            notes: Vec::new(),
            inferred_flags: Vec::new(),
        }
    }

    /// The architecture's setting `key`, if the file has it.
    pub fn setting<T: FromValue<'a>>(&self, key: &str) -> Result<Option<T>, Error> {
        Ok(self.file.metadata.get(&format!("{}.{key}", self.architecture))?)
    }

    /// A flag, or what the file's tensors suggest if it has none.
    pub fn flag_or_inferred(&mut self, key: &'static str, inferred: bool) -> Result<bool, Error> {
        let stored = self.setting(key)?;
        if stored.is_none() {
            self.inferred_flags.push((key, inferred));
        }
        Ok(stored.unwrap_or(inferred))
    }

    /// A count or a length. Without a default it is required.
    pub fn size(&self, key: &str, default: Option<usize>) -> Result<usize, Error> {
        self.checked_size(key, self.setting(key)?.or(default))
    }

    /// The same, for a setting that may differ from block to block.
    pub fn size_in_block(&self, key: &str, block: usize, default: Option<usize>) -> Result<usize, Error> {
        self.checked_size(key, self.setting_in_block(key, block)?.or(default))
    }

    fn checked_size(&self, key: &str, size: Option<usize>) -> Result<usize, Error> {
        match size {
            Some(size @ 1..=MAX_SIZE) => Ok(size),
            Some(size) => Err(self.bad_setting(key, format!("is {size}, but must be from 1 to {MAX_SIZE}"))),
            None => Err(gguf::Error::MissingKey(format!("{}.{key}", self.architecture)).into()),
        }
    }

    /// One block's value of a setting that may differ from block to block. A flag is 0 or 1.
    pub fn setting_in_block(&self, key: &str, block: usize) -> Result<Option<usize>, Error> {
        match self.setting(key)? {
            None => Ok(None),
            Some(ByBlock::All(value)) => Ok(Some(value)),
            Some(ByBlock::Each(values)) => match values.get(block) {
                Some(&value) => Ok(Some(value)),
                None => Err(self.bad_setting(key, format!("has no entry for block {block}"))),
            },
        }
    }

    pub fn positive(&self, key: &str, default: f32) -> Result<f32, Error> {
        match self.setting(key)?.unwrap_or(default) {
            number if number > 0.0 => Ok(number),
            number => Err(self.bad_setting(key, format!("is {number}, but must be above 0"))),
        }
    }

    pub fn bad_setting(&self, key: &str, problem: String) -> Error {
        Error::Config(format!("the setting {}.{key} {problem}", self.architecture))
    }

    /// Looks a tensor up, and counts it as used.
    pub fn find(&mut self, name: &str) -> Option<Tensor> {
        let tensor = self.replacements.get(name).copied().or(self.parts.get(name)).or(self.file.tensor(name))?.clone();
        self.used.insert(name.into());
        Some(tensor)
    }

    /// Counts the tensors whose names begin with `prefix` as used.
    pub fn pass_over(&mut self, prefix: &str) {
        let names = self.file.tensors().iter().map(|tensor| &tensor.name);
        self.used.extend(names.filter(|name| name.starts_with(prefix)).cloned());
    }

    pub fn require(&mut self, name: &str) -> Result<Tensor, Error> {
        self.find(name).ok_or_else(|| Error::MissingTensor(name.into()))
    }

    /// If the file has the projection `fused`, offers its outputs as the projections of `parts`: names and sizes.
    pub fn unfuse(&mut self, fused: &str, parts: &[(String, usize)]) -> Result<(), Error> {
        for suffix in ["weight", "bias"] {
            let Some(whole) = self.find(&format!("{fused}.{suffix}")) else { continue };
            let outputs = parts.iter().map(|(_, size)| size).sum();
            let mismatch = || {
                let expected = [&whole.shape[..whole.shape.len() - 1], &[outputs]].concat();
                Error::Shape { name: whole.name.clone(), found: whole.shape.clone(), expected }
            };
            if whole.shape.last() != Some(&outputs) {
                return Err(mismatch());
            }
            let mut start = 0;
            for (name, size) in parts {
                let name = format!("{name}.{suffix}");
                if self.file.tensor(&name).is_some() {
                    return Err(Error::UnusedTensor(name));
                }
                let part = whole.slice(&name, start..start + size).ok_or_else(mismatch)?;
                self.parts.insert(name, part);
                start += size;
            }
        }
        Ok(())
    }

    /// Registers `tensor` as the matrix that adapters know as `name`.
    pub fn target<const N: usize>(
        &mut self,
        name: &str,
        tensor: &Tensor,
        shape: [usize; N],
        role: Role,
    ) -> Result<Target, Error> {
        let (id, weight) = (self.targets.len(), Matrix::new(tensor, shape)?);
        // A variant shares the matrices that it does not replace, and so does a GPU's memory.
        let mut target = match self.base.and_then(|targets| targets.get(name)) {
            Some(known) if std::ptr::eq(known.weight.tensor.data(), tensor.data()) => known.numbered(id),
            _ => Target::new(id, weight, role),
        };
        target.reads_whole_texts = self.is_encoder_only;
        self.targets.insert(name.into(), target.clone());
        Ok(target)
    }

    /// A small tensor as F32, if the file has it.
    pub fn floats(&mut self, name: &str, shape: [usize; 2]) -> Result<Option<Floats>, Error> {
        let Some(tensor) = self.find(name) else { return Ok(None) };
        let stored = Matrix::new(&tensor, shape)?.to_floats();
        let key = format!("{UNSCALED}{name}");
        match self.file.metadata.get::<Vec<f32>>(&key)?.filter(|_| !self.replacements.contains_key(name)) {
            Some(unscaled) if unscaled.len() != stored.len() => {
                Err(Error::Config(format!("{key} has another length than its tensor")))
            }
            unscaled => Ok(Some(unscaled.unwrap_or(stored).into())),
        }
    }

    /// The same, for one that must be there.
    pub fn require_floats(&mut self, name: &str, shape: [usize; 2]) -> Result<Floats, Error> {
        self.floats(name, shape)?.ok_or_else(|| Error::MissingTensor(name.into()))
    }

    /// The matrices that adapters may change. A tensor that nobody asked for is an error.
    pub fn finish(self) -> Result<FxHashMap<String, Target>, Error> {
        let names =
            self.file.tensors().iter().map(|tensor| tensor.name.as_str()).chain(self.replacements.keys().copied());
        match names.filter(|name| !self.used.contains(*name)).min() {
            Some(unused) => Err(Error::UnusedTensor(unused.into())),
            None => Ok(self.targets),
        }
    }
}
