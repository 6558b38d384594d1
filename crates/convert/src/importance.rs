//! llama.cpp's importance matrices: for each input of each matrix, its mean square on some text.

use std::collections::HashMap;
use std::path::Path;

use gguf::{Gguf, TensorType};

use crate::Error;

/// What `llama-imatrix` has written, in GGUF or in its older form.
pub struct Importance {
    /// For each matrix by name, a row for each expert. The scale of a row means nothing.
    pub(crate) by_matrix: HashMap<String, Vec<f32>>,
}

impl Importance {
    /// Reads a file.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let file = std::fs::File::open(path).map_err(|error| Error::file(path, error))?;
        let bytes = gguf::map_file(&file).map_err(|error| Error::file(path, error))?;
        let by_matrix = match bytes.starts_with(b"GGUF") {
            true => in_gguf(&Gguf::from_file(&file).map_err(|error| Error::file(path, error))?),
            false => in_older_form(&bytes),
        };
        let by_matrix = by_matrix.filter(|entries| !entries.is_empty());
        let by_matrix =
            by_matrix.ok_or_else(|| Error::file(path, "it is not an importance matrix, or it is cut off"))?;
        let is_damaged = |values: &[f32]| values.iter().any(|value| !value.is_finite() || *value < 0.0);
        match by_matrix.iter().filter(|(_, values)| is_damaged(values)).map(|(name, _)| name).min() {
            Some(name) => Err(Error::file(path, format!("its entry for {name} is negative or not finite"))),
            None => Ok(Self { by_matrix }),
        }
    }
}

fn in_gguf(file: &Gguf) -> Option<HashMap<String, Vec<f32>>> {
    let sums = file.tensors().iter().filter_map(|tensor| Some((tensor.name.strip_suffix(".in_sum2")?, tensor)));
    sums.map(|(name, sums)| {
        (sums.kind == TensorType::F32).then(|| (name.into(), bytemuck::pod_collect_to_vec(sums.data())))
    })
    .collect()
}

fn in_older_form(mut bytes: &[u8]) -> Option<HashMap<String, Vec<f32>>> {
    let count = |bytes: &mut &[u8]| Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize);
    let mut entries = HashMap::new();
    for _ in 0..count(&mut bytes)? {
        let length = count(&mut bytes)?;
        let name = str::from_utf8(bytes.split_off(..length)?).ok()?;
        let (_calls, values) = (count(&mut bytes)?, count(&mut bytes)?);
        entries.insert(name.into(), bytemuck::pod_collect_to_vec(bytes.split_off(..values.checked_mul(4)?)?));
    }
    Some(entries)
}
