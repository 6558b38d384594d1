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

pub fn fuse_queries_keys_and_values(tensors: &mut Tensors) {
    while let Some(query) =
        tensors.iter().find(|(info, _)| info.name.contains(".attn_q.")).map(|(info, _)| info.clone())
    {
        let mut fused = TensorInfo { name: query.name.replace(".attn_q.", ".attn_qkv."), ..query.clone() };
        let mut data = Vec::new();
        *fused.shape.last_mut().unwrap() = 0;
        for part in [".attn_q.", ".attn_k.", ".attn_v."] {
            let name = query.name.replace(".attn_q.", part);
            let (info, bytes) = tensors.remove(tensors.iter().position(|(info, _)| info.name == name).unwrap());
            *fused.shape.last_mut().unwrap() += info.shape.last().unwrap();
            data.extend(bytes);
        }
        tensors.push((fused, data));
    }
}

pub fn fuse_gate_and_up_of_experts(tensors: &mut Tensors) {
    while let Some(index) = tensors.iter().position(|(info, _)| info.name.contains("ffn_gate_exps")) {
        let (info, gates) = tensors.remove(index);
        let up_name = info.name.replace("gate", "up");
        let (_, ups) = tensors.remove(tensors.iter().position(|(info, _)| info.name == up_name).unwrap());
        let size = gates.len() / info.shape[2];
        let data = gates.chunks(size).zip(ups.chunks(size)).flat_map(|(gate, up)| [gate, up].concat()).collect();
        let shape = vec![info.shape[0], 2 * info.shape[1], info.shape[2]];
        tensors.push((TensorInfo { name: info.name.replace("gate", "gate_up"), shape, ..info }, data));
    }
}
