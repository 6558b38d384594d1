//! A GGUF file to be written: its header, and where each tensor's values come from.

use std::borrow::Cow;
use std::io::Write;

use ggml::Codec;
use gguf::{Metadata, Tensor, TensorInfo, TensorType, Writer};

use crate::Error;
use crate::checkpoint::Stored;

pub(crate) enum Source {
    Checkpoint(Stored),
    Gguf(Tensor),
    Values(Vec<f32>),
}

pub(crate) struct Item {
    pub info: TensorInfo,
    pub source: Source,
    /// Reorders the outputs of this many heads so that rotary partners are adjacent.
    pub interleave: Option<usize>,
    pub transpose: bool,
    pub factor: f32,
}

/// A conversion that has been checked, and not written yet.
pub struct Plan {
    pub(crate) metadata: Metadata,
    pub(crate) items: Vec<Item>,
}

impl Plan {
    /// The size of the tensor data.
    pub fn bytes(&self) -> usize {
        self.items.iter().filter_map(|item| item.info.byte_size()).sum()
    }

    /// Writes the file. `progress` hears of the bytes done, often, and stops the work by returning false.
    pub fn write(
        &self,
        out: impl Write,
        threads: usize,
        progress: &(dyn Fn(usize) -> bool + Sync),
    ) -> Result<(), Error> {
        let table: Vec<_> = self.items.iter().map(|item| item.info.clone()).collect();
        let mut writer = Writer::new(out, &self.metadata, &table).map_err(Error::Write)?;
        for item in &self.items {
            writer.tensor(&item.encode(threads, progress)?).map_err(Error::Write)?;
            if let Source::Gguf(tensor) = &item.source {
                tensor.release();
            }
        }
        writer.finish().map(drop).map_err(Error::Write)
    }
}

impl Item {
    pub fn new(name: String, shape: Vec<usize>, kind: TensorType, source: Source) -> Self {
        Self { info: TensorInfo { name, shape, kind }, source, interleave: None, transpose: false, factor: 1.0 }
    }

    pub fn interleaved(self, heads: Option<usize>) -> Result<Self, Error> {
        let outputs = self.info.shape[self.info.shape.len() - 1];
        match heads {
            Some(heads) if heads == 0 || !outputs.is_multiple_of(2 * heads) => Err(Error::tensor(
                &self.info.name,
                format!("has {outputs} outputs, which do not fit the model's {heads} heads"),
            )),
            _ => Ok(Self { interleave: heads, ..self }),
        }
    }

    /// The source's bytes in the order of the output, and their type.
    fn arranged(&self) -> Result<(Cow<'_, [u8]>, TensorType), Error> {
        let (data, kind): (Cow<[u8]>, _) = match &self.source {
            Source::Checkpoint(stored) => (stored.read()?.into(), stored.kind),
            Source::Gguf(tensor) => (tensor.data().into(), tensor.kind),
            Source::Values(values) => (bytemuck::cast_slice(values).into(), TensorType::F32),
        };
        let width = self.info.shape[0];
        let outputs = self.info.shape[self.info.shape.len() - 1];
        let gather = |count: usize, from: &dyn Fn(usize) -> usize| {
            let size = data.len() / count;
            (0..count).map(|index| &data[from(index) * size..][..size]).collect::<Vec<_>>().concat().into()
        };
        let data = match self.interleave.map(|heads| outputs / heads) {
            Some(size) => gather(outputs, &|output| output / size * size + output % 2 * size / 2 + output % size / 2),
            None if self.transpose => gather(width * outputs, &|index| index % width * outputs + index / width),
            None => data,
        };
        Ok((data, kind))
    }

    fn encode(&self, threads: usize, progress: &(dyn Fn(usize) -> bool + Sync)) -> Result<Vec<u8>, Error> {
        let name = &self.info.name;
        let width = self.info.shape[0];
        let target = self.info.kind;
        let (data, kind) = self.arranged()?;
        let codec = |kind| {
            Codec::of(kind)
                .filter(|_| kind.row_bytes(width).is_some())
                .ok_or_else(|| Error::tensor(name, format!("cannot be {kind}")))
        };
        let decoder = codec(kind)?;
        let encoder = codec(target)?;
        let [from_bytes, to_bytes] = [kind, target].map(|kind| kind.row_bytes(width).expect("checked above"));
        // F16 is also what the scales of blocks are kept in.
        let limit = if matches!(target, TensorType::F32 | TensorType::BF16) { f32::MAX } else { 65504.0 };
        let convert = |(source, out): (&[u8], &mut [u8])| {
            let mut row = vec![0.0; width];
            for (source, out) in source.chunks(from_bytes).zip(out.chunks_mut(to_bytes)) {
                decoder.decode(source, &mut row);
                for value in row.iter_mut() {
                    *value *= self.factor;
                }
                if let Some(value) = row.iter().find(|value| value.is_nan() || value.abs() > limit) {
                    return Err(Error::tensor(
                        name,
                        format!("holds the value {value}, which {target} weights cannot be"),
                    ));
                }
                if kind == target && self.factor == 1.0 {
                    out.copy_from_slice(source)
                } else {
                    encoder.encode(&row, out)
                }
                if !progress(to_bytes) {
                    return Err(Error::Interrupted);
                }
            }
            Ok(())
        };
        let rows = data.len() / from_bytes;
        let share = rows.div_ceil(threads.max(1));
        let mut out = vec![0; rows * to_bytes];
        std::thread::scope(|scope| {
            let parts = data.chunks(share * from_bytes).zip(out.chunks_mut(share * to_bytes));
            let workers: Vec<_> = parts.map(|part| scope.spawn(|| convert(part))).collect();
            workers
                .into_iter()
                .try_for_each(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        Ok(out)
    }
}
