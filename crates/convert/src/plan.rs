//! A GGUF file to be written: its header, and where each tensor's values come from.

use std::borrow::Cow;
use std::io::Write;

use ggml::Codec;
use gguf::names::{CALIBRATION, EMBEDDING, HEAD};
use gguf::{Metadata, Tensor, TensorInfo, TensorType, Value, Writer};
use graph::{MergedTensor, Treatment};

use crate::arranged::Arranged;
use crate::{Error, Importance};

pub(crate) enum Source {
    Checkpoint(Arranged),
    Gguf(Tensor),
    Merged(MergedTensor),
    Values(Vec<f32>),
    /// These follow each other, and have the type that is written.
    Parts(Vec<Tensor>),
}

/// The values in one column of a matrix, moved further from their centre.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    /// Which column.
    pub column: usize,
    /// The value that stays as it is.
    pub centre: f32,
    /// What the others' distances from it are multiplied by.
    pub factor: f32,
}

pub(crate) struct Item {
    pub info: TensorInfo,
    pub source: Source,
    /// Of these, only the ones that change values are still to be applied.
    pub treatment: Treatment,
    pub factor: f32,
    pub stretches: Vec<Stretch>,
    /// How much each column counts in rounding, with a row for each expert.
    pub importance: Vec<Vec<f32>>,
}

/// A conversion that has been checked, and not written yet.
pub struct Plan {
    pub(crate) metadata: Metadata,
    pub(crate) items: Vec<Item>,
    pub(crate) notes: Vec<String>,
}

impl Plan {
    pub(crate) fn new(metadata: Metadata, items: Vec<Item>) -> Self {
        Self { metadata, items, notes: Vec::new() }
    }

    /// The size of the tensor data.
    pub fn bytes(&self) -> usize {
        self.items.iter().filter_map(|item| item.info.byte_size()).sum()
    }

    /// What its user should know about the file.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.notes.clone();
        if let Ok(Some(parts)) = self.metadata.get::<&str>(gguf::names::OMITTED_PARTS) {
            notes.push(format!("runner takes only text, so the tensors of the {parts} are left out"));
        }
        notes
    }

    /// Has each matrix rounded by its entry in `importance`, and gives the names of the quantised ones that have none.
    pub fn weigh(&mut self, importance: &Importance) -> Result<Vec<String>, Error> {
        let is_known = |name: &&String| self.items.iter().any(|item| item.info.name == **name);
        if let Some(name) = importance.by_matrix.keys().filter(|name| !is_known(name) && *name != HEAD).min() {
            return Err(Error::tensor(name, "is in the importance matrix, which was made for another model"));
        }
        let mut lacking = Vec::new();
        for Item { info, importance: rows, .. } in self.items.iter_mut().filter(|item| item.info.kind.is_quantized()) {
            match importance.by_matrix.get(&info.name) {
                Some(values) if values.len() == info.shape[0] * info.shape.get(2).unwrap_or(&1) => {
                    *rows = values.chunks(info.shape[0]).map(ggml::usable_importance).collect();
                }
                Some(_) => return Err(Error::tensor(&info.name, "has another size in the importance matrix")),
                // llama-imatrix leaves the two ends out.
                None if info.name.ends_with(EMBEDDING) || info.name == HEAD => {}
                None => lacking.push(info.name.clone()),
            }
        }
        Ok(lacking)
    }

    /// Has the tensor `name` written from `parts`, which together have its type and its size.
    pub fn replace(&mut self, name: &str, parts: Vec<Tensor>) {
        if let Some(item) = self.items.iter_mut().find(|item| item.info.name == name) {
            item.replace_source(Source::Parts(parts));
        }
    }

    /// Records something about how the file was calibrated.
    pub fn record_calibration(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(format!("{CALIBRATION}{key}"), value);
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
            if let Source::Gguf(tensor) | Source::Merged(MergedTensor { source: tensor, .. }) = &item.source {
                tensor.release();
            }
            if let Source::Parts(parts) = &item.source {
                parts.iter().for_each(Tensor::release);
            }
        }
        writer.finish().map(drop).map_err(Error::Write)
    }
}

impl Item {
    pub fn new(name: String, shape: Vec<usize>, kind: TensorType, source: Source) -> Self {
        let info = TensorInfo { name, shape, kind };
        Self { info, source, treatment: Treatment::Plain, factor: 1.0, stretches: Vec::new(), importance: Vec::new() }
    }

    /// The checkpoint's tensor, if its values are written as they are.
    pub fn plain_source(&self) -> Option<&Arranged> {
        match &self.source {
            Source::Checkpoint(tensor) if !self.changes_values() => Some(tensor),
            _ => None,
        }
    }

    /// The values that would be written, for a vector, which is always F32.
    pub fn vector(&self) -> Result<Vec<f32>, Error> {
        Ok(bytemuck::pod_collect_to_vec(&self.encode(1, &|_| true)?))
    }

    /// Has it written from `source`, with no change.
    pub fn replace_source(&mut self, source: Source) {
        *self = Self::new(self.info.name.clone(), self.info.shape.clone(), self.info.kind, source);
    }

    pub fn changes_values(&self) -> bool {
        let is_merged = matches!(&self.source, Source::Merged(tensor) if tensor.is_changed());
        is_merged
            || self.factor != 1.0
            || !self.stretches.is_empty()
            || matches!(self.treatment, Treatment::PlusOne | Treatment::NegatedExp)
    }

    fn change(&self, row: &mut [f32]) {
        for &Stretch { column, centre, factor } in &self.stretches {
            row[column] = centre + factor * (row[column] - centre);
        }
        match self.treatment {
            Treatment::PlusOne => row.iter_mut().for_each(|value| *value += 1.0),
            Treatment::NegatedExp => row.iter_mut().for_each(|value| *value = -libm::expf(*value)),
            _ => row.iter_mut().for_each(|value| *value *= self.factor),
        }
    }

    /// The source's bytes in the order of the output, and their type.
    fn read(&self) -> Result<(Cow<'_, [u8]>, TensorType), Error> {
        Ok(match &self.source {
            Source::Checkpoint(tensor) => (tensor.read()?.into(), tensor.kind),
            Source::Gguf(tensor) | Source::Merged(MergedTensor { source: tensor, .. }) => {
                (tensor.data().into(), tensor.kind)
            }
            Source::Values(values) => (bytemuck::cast_slice(values).into(), TensorType::F32),
            Source::Parts(parts) => (Vec::from_iter(parts.iter().map(Tensor::data)).concat().into(), self.info.kind),
        })
    }

    fn encode(&self, threads: usize, progress: &(dyn Fn(usize) -> bool + Sync)) -> Result<Vec<u8>, Error> {
        let name = &self.info.name;
        let width = self.info.shape[0];
        let target = self.info.kind;
        let (data, kind) = self.read()?;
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
        let merge = if let Source::Merged(tensor) = &self.source { Some(tensor.row_changer()) } else { None };
        let rows_of_expert = self.info.shape.get(1).copied().unwrap_or(1);
        let even = (!encoder.can_encode()).then(|| vec![1.0; width]);
        let convert = |first_row: usize, (source, out): (&[u8], &mut [u8])| {
            let mut row = vec![0.0; width];
            for (index, (source, out)) in (first_row..).zip(source.chunks(from_bytes).zip(out.chunks_mut(to_bytes))) {
                decoder.decode(source, &mut row);
                if let Some(merge) = &merge {
                    merge(index, &mut row);
                }
                self.change(&mut row);
                if let Some(value) = row.iter().find(|value| value.is_nan() || value.abs() > limit) {
                    return Err(Error::tensor(
                        name,
                        format!("holds the value {value}, which {target} weights cannot be"),
                    ));
                }
                if kind == target && !self.changes_values() {
                    out.copy_from_slice(source)
                } else {
                    let importance = self.importance.get(index / rows_of_expert).or(even.as_ref());
                    encoder.encode_weighted(&row, importance.map(Vec::as_slice), out)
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
            let convert = &convert;
            let workers: Vec<_> =
                parts.enumerate().map(|(index, part)| scope.spawn(move || convert(index * share, part))).collect();
            workers
                .into_iter()
                .try_for_each(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        Ok(out)
    }
}
