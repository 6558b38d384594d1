//! GGUF files with changes.

use std::path::Path;

use gguf::{Gguf, Metadata, TensorInfo, Writer};
use tempfile::NamedTempFile;

pub type Tensors = Vec<(TensorInfo, Vec<u8>)>;

pub fn rewritten(path: &Path, change: impl FnOnce(&mut Metadata, &mut Tensors)) -> NamedTempFile {
    let mut file = Gguf::open(path).unwrap();
    let mut tensors = file.tensors().iter().map(|tensor| ((**tensor).clone(), tensor.data().to_vec())).collect();
    change(&mut file.metadata, &mut tensors);
    let table: Vec<_> = tensors.iter().map(|(info, _)| info.clone()).collect();
    let mut writer = Writer::new(NamedTempFile::new().unwrap(), &file.metadata, &table).unwrap();
    tensors.iter().for_each(|(_, data)| writer.tensor(data).unwrap());
    writer.finish().unwrap()
}
