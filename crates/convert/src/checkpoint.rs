//! Tensors in safetensors or PyTorch files, read one at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use anamnesis::{ParsedPth, PthDtype};
use gguf::TensorType;
use safetensors::{Dtype, SafeTensors};

use crate::Error;
use crate::json::Json;
use crate::names::TextFilter;

#[derive(Clone)]
enum Place {
    Bytes {
        start: usize,
        length: usize,
    },
    /// The tensor with this index in a PyTorch file.
    Pickled(usize),
}

#[derive(Clone)]
pub(crate) struct Stored {
    /// Fastest axis first, as in GGUF.
    pub shape: Vec<usize>,
    pub kind: TensorType,
    path: PathBuf,
    place: Place,
}

impl Stored {
    /// `kind` is the tensor's type, or the name of one that cannot be converted.
    fn new(
        name: &str,
        shape: &[usize],
        kind: Result<TensorType, String>,
        path: &Path,
        place: Place,
    ) -> Result<Self, Error> {
        let unsupported =
            |kind| Error::tensor(name, format!("is {kind}; only F32, F16 and BF16 checkpoints can be converted"));
        let kind = kind.map_err(unsupported)?;
        if !(1..=3).contains(&shape.len()) || shape.contains(&0) {
            return Err(Error::tensor(name, format!("has the shape {shape:?}, which no supported model has")));
        }
        Ok(Self { shape: shape.iter().rev().copied().collect(), kind, path: path.into(), place })
    }

    pub fn read(&self) -> Result<Vec<u8>, Error> {
        match self.place {
            Place::Bytes { start, length } => {
                let mut data = vec![0; length];
                let read = File::open(&self.path).and_then(|mut file| {
                    file.seek(SeekFrom::Start(start as u64))?;
                    file.read_exact(&mut data)
                });
                read.map(|()| data).map_err(|error| Error::file(&self.path, error))
            }
            // The file is mapped anew each time, so that the tensors before this one take no memory.
            Place::Pickled(index) => {
                let file = parse_pickle(&self.path)?;
                let tensors = file.tensors().map_err(|error| Error::file(&self.path, error))?;
                let tensor = tensors.get(index).filter(|tensor| tensor.shape.iter().rev().eq(&self.shape));
                Ok(tensor.ok_or_else(|| Error::file(&self.path, "it changed while it was read"))?.data.to_vec())
            }
        }
    }
}

/// The tensors that `filter` keeps, of the first of `names` that is in `folder`, whole or as the shards that its index lists.
pub(crate) fn open(folder: &Path, names: &[&str], filter: &mut TextFilter) -> Result<BTreeMap<String, Stored>, Error> {
    for name in names {
        if folder.join(name).exists() {
            return open_file(&folder.join(name), filter);
        }
        let index = Json::optional(folder, &format!("{name}.index.json"))?;
        if !index.fields.is_empty() {
            return open_shards(folder, &index, filter);
        }
    }
    Err(Error::file(folder, format!("there is no {}", names.join(" or "))))
}

fn open_shards(folder: &Path, index: &Json, filter: &mut TextFilter) -> Result<BTreeMap<String, Stored>, Error> {
    let listed: BTreeMap<String, String> = index.require("weight_map")?;
    let shards: BTreeSet<&String> = listed.values().collect();
    let stays_inside = |name: &str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    if let Some(outside) = shards.iter().find(|name| !stays_inside(name)) {
        return Err(index.error(format!("the shard {outside:?} is outside the model's folder")));
    }
    let mut tensors = BTreeMap::new();
    for shard in shards {
        for (name, stored) in open_file(&folder.join(shard), filter)? {
            if tensors.insert(name.clone(), stored).is_some() {
                return Err(Error::tensor(&name, "is in two shards"));
            }
        }
    }
    match listed.keys().find(|name| !tensors.contains_key(*name) && filter.keeps(name)) {
        Some(name) => Err(Error::tensor(name, "is in the index, but in no shard")),
        None => Ok(tensors),
    }
}

fn open_file(path: &Path, filter: &mut TextFilter) -> Result<BTreeMap<String, Stored>, Error> {
    let map = File::open(path).and_then(|file| gguf::map_file(&file)).map_err(|error| Error::file(path, error))?;
    if map.starts_with(b"version https://git-lfs") {
        return Err(Error::file(path, "it is a Git LFS pointer; run `git lfs pull` to fetch the weights"));
    }
    if path.extension().is_some_and(|ending| ending == "bin") {
        open_pickle(path, filter)
    } else {
        open_safetensors(path, &map, filter)
    }
}

fn open_safetensors(path: &Path, bytes: &[u8], filter: &mut TextFilter) -> Result<BTreeMap<String, Stored>, Error> {
    let (header_bytes, header) = SafeTensors::read_metadata(bytes).map_err(|error| {
        Error::file(path, format!("it is cut off or not a safetensors file ({error}); download it again"))
    })?;
    let mut tensors = BTreeMap::new();
    for (name, info) in header.tensors().into_iter().filter(|(name, _)| filter.keeps(name)) {
        let kind = match info.dtype {
            Dtype::F32 => Ok(TensorType::F32),
            Dtype::F16 => Ok(TensorType::F16),
            Dtype::BF16 => Ok(TensorType::BF16),
            other => Err(format!("{other:?}")),
        };
        let (start, end) = info.data_offsets;
        let place = Place::Bytes { start: 8 + header_bytes + start, length: end - start };
        let stored = Stored::new(&name, &info.shape, kind, path, place)?;
        tensors.insert(name, stored);
    }
    Ok(tensors)
}

/// The reader runs no pickle code, and refuses a file that names any function but those that rebuild tensors.
fn parse_pickle(path: &Path) -> Result<ParsedPth, Error> {
    anamnesis::parse_pth(path).map_err(|error| {
        Error::file(
            path,
            format!("it is not a plain checkpoint of PyTorch 1.6 or later ({error}); save it as safetensors"),
        )
    })
}

fn open_pickle(path: &Path, filter: &mut TextFilter) -> Result<BTreeMap<String, Stored>, Error> {
    let mut tensors = BTreeMap::new();
    for (index, info) in
        parse_pickle(path)?.tensor_info().into_iter().enumerate().filter(|(_, info)| filter.keeps(&info.name))
    {
        let kind = match info.dtype {
            PthDtype::F32 => Ok(TensorType::F32),
            PthDtype::F16 => Ok(TensorType::F16),
            PthDtype::BF16 => Ok(TensorType::BF16),
            other => Err(format!("{other:?}")),
        };
        let stored = Stored::new(&info.name, &info.shape, kind, path, Place::Pickled(index))?;
        tensors.insert(info.name, stored);
    }
    Ok(tensors)
}
