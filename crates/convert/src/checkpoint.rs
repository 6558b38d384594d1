//! Tensors in safetensors files, read one at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use gguf::TensorType;
use safetensors::{Dtype, SafeTensors};

use crate::Error;
use crate::json::Json;

#[derive(Clone)]
pub(crate) struct Stored {
    /// Fastest axis first, as in GGUF.
    pub shape: Vec<usize>,
    pub kind: TensorType,
    path: PathBuf,
    start: usize,
    length: usize,
}

impl Stored {
    pub fn read(&self) -> Result<Vec<u8>, Error> {
        let mut data = vec![0; self.length];
        let read = File::open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start(self.start as u64))?;
            file.read_exact(&mut data)
        });
        read.map(|()| data).map_err(|error| Error::file(&self.path, error))
    }
}

/// The tensors of `STEM.safetensors`, or of the shards that its index lists.
pub(crate) fn open(folder: &Path, stem: &str) -> Result<BTreeMap<String, Stored>, Error> {
    let single = format!("{stem}.safetensors");
    let mut files = BTreeSet::from([single.clone()]);
    let mut listed = BTreeMap::<String, String>::new();
    if !folder.join(&single).exists() {
        let index = Json::optional(folder, &format!("{single}.index.json"))?;
        if index.fields.is_empty() {
            return Err(Error::file(
                folder,
                format!("there is no {single}; for a .bin checkpoint, load it and call save_pretrained()"),
            ));
        }
        listed = index.require("weight_map")?;
        files = listed.values().cloned().collect();
        if let Some(outside) =
            files.iter().find(|name| !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))))
        {
            return Err(index.error(format!("the shard {outside:?} is outside the model's folder")));
        }
    }
    let mut tensors = BTreeMap::new();
    for name in files {
        for (name, stored) in open_file(&folder.join(name))? {
            if tensors.insert(name.clone(), stored).is_some() {
                return Err(Error::tensor(&name, "is in two shards"));
            }
        }
    }
    match listed.keys().find(|name| !tensors.contains_key(*name)) {
        Some(name) => Err(Error::tensor(name, "is in the index, but in no shard")),
        None => Ok(tensors),
    }
}

fn open_file(path: &Path) -> Result<Vec<(String, Stored)>, Error> {
    let map = File::open(path).and_then(|file| gguf::map_file(&file)).map_err(|error| Error::file(path, error))?;
    if map.starts_with(b"version https://git-lfs") {
        return Err(Error::file(path, "it is a Git LFS pointer; run `git lfs pull` to fetch the weights"));
    }
    let (header_bytes, header) = SafeTensors::read_metadata(&map).map_err(|error| {
        Error::file(path, format!("it is cut off or not a safetensors file ({error}); download it again"))
    })?;
    let stored = |(name, info): (String, &safetensors::tensor::TensorInfo)| {
        let kind = match info.dtype {
            Dtype::F32 => TensorType::F32,
            Dtype::F16 => TensorType::F16,
            Dtype::BF16 => TensorType::BF16,
            other => {
                return Err(Error::tensor(
                    &name,
                    format!("is {other:?}; only F32, F16 and BF16 checkpoints can be converted"),
                ));
            }
        };
        if !(1..=2).contains(&info.shape.len()) || info.shape.contains(&0) {
            return Err(Error::tensor(&name, format!("has the shape {:?}, which no supported model has", info.shape)));
        }
        let (start, end) = info.data_offsets;
        let shape = info.shape.iter().rev().copied().collect();
        Ok((name, Stored { shape, kind, path: path.into(), start: 8 + header_bytes + start, length: end - start }))
    };
    header.tensors().into_iter().map(stored).collect()
}
