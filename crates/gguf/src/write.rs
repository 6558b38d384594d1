//! Writes GGUF version 3, one tensor at a time.

use std::collections::VecDeque;
use std::io::{self, Write};

use crate::metadata::{ARRAY_TAG, STRING_TAG};
use crate::{MAGIC, Metadata, Scalar, TensorInfo, Value};

/// Writes the header at once and then takes each tensor's data in table order, so that no more than one
/// tensor need be in memory.
pub struct Writer<W> {
    out: W,
    alignment: usize,
    sizes_to_come: VecDeque<usize>,
}

impl<W: Write> Writer<W> {
    /// Writes the header. The tensors' data must follow in the same order.
    pub fn new(out: W, metadata: &Metadata, tensors: &[TensorInfo]) -> io::Result<Self> {
        let alignment = metadata.alignment().map_err(io::Error::other)?;
        let mut writer = Self { out, alignment, sizes_to_come: VecDeque::new() };
        let mut header = Encoder(MAGIC.to_vec());
        header.u32(3).length(tensors.len()).length(metadata.iter().len());
        for (key, value) in metadata.iter() {
            header.string(key).value(value);
        }
        let mut offset = 0;
        for tensor in tensors {
            let size =
                tensor.byte_size().ok_or_else(|| io::Error::other(format!("{} has a bad shape", tensor.name)))?;
            header.string(&tensor.name).u32(tensor.shape.len() as u32);
            for &length in &tensor.shape {
                header.length(length);
            }
            header.u32(tensor.kind as u32).length(offset);
            offset += size.next_multiple_of(alignment);
            writer.sizes_to_come.push_back(size);
        }
        writer.write_padded(&header.0)?;
        Ok(writer)
    }

    /// Writes the data of the next tensor in the table.
    pub fn tensor(&mut self, data: &[u8]) -> io::Result<()> {
        if self.sizes_to_come.pop_front() != Some(data.len()) {
            return Err(io::Error::other("the data does not match the tensor table"));
        }
        self.write_padded(data)
    }

    /// Ends the file, and gives the output back.
    pub fn finish(mut self) -> io::Result<W> {
        if !self.sizes_to_come.is_empty() {
            return Err(io::Error::other("some tensors were not written"));
        }
        self.out.flush()?;
        Ok(self.out)
    }

    fn write_padded(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.out.write_all(bytes)?;
        self.out.write_all(&vec![0; bytes.len().next_multiple_of(self.alignment) - bytes.len()])
    }
}

struct Encoder(Vec<u8>);

impl Encoder {
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn u32(&mut self, number: u32) -> &mut Self {
        self.bytes(&number.to_le_bytes())
    }

    fn length(&mut self, length: usize) -> &mut Self {
        self.bytes(&(length as u64).to_le_bytes())
    }

    fn string(&mut self, text: &str) -> &mut Self {
        self.length(text.len()).bytes(text.as_bytes())
    }

    fn value(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Integer(kind, number) => self.u32(*kind as u32).bytes(&number.to_le_bytes()[..kind.width()]),
            Value::F32(number) => self.u32(Scalar::F32 as u32).bytes(&number.to_le_bytes()),
            Value::F64(number) => self.u32(Scalar::F64 as u32).bytes(&number.to_le_bytes()),
            Value::Bool(flag) => self.u32(Scalar::Bool as u32).bytes(&[u8::from(*flag)]),
            Value::String(text) => self.u32(STRING_TAG).string(text),
            Value::Strings(items) => {
                items.iter().fold(self.u32(ARRAY_TAG).u32(STRING_TAG).length(items.len()), Self::string)
            }
            Value::Scalars(kind, bytes) => {
                self.u32(ARRAY_TAG).u32(*kind as u32).length(bytes.len() / kind.width()).bytes(bytes)
            }
        }
    }
}
