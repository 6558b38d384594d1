//! A checkpoint's tensor, and the moves that bring its values into GGUF's order.

use gguf::TensorType;

use crate::Error;
use crate::checkpoint::Stored;

/// Each move treats the data as runs of `inner` values that stay together.
#[derive(Clone)]
enum Move {
    /// Of every `length` runs, takes those that `order` lists.
    Pick { inner: usize, length: usize, order: Vec<usize> },
    /// Transposes matrices of runs.
    Swap { inner: usize, columns: usize, rows: usize },
}

#[derive(Clone)]
pub(crate) struct Arranged {
    /// Fastest axis first, after the moves.
    pub shape: Vec<usize>,
    pub kind: TensorType,
    /// Their data follows each other.
    parts: Vec<Stored>,
    moves: Vec<Move>,
}

impl From<Stored> for Arranged {
    fn from(stored: Stored) -> Self {
        Self { shape: stored.shape.clone(), kind: stored.kind, parts: vec![stored], moves: Vec::new() }
    }
}

impl Arranged {
    /// One tensor for the `count` experts of `name`, from one for each, with its number.
    pub fn stack(name: &str, mut experts: Vec<(usize, Stored)>, count: usize) -> Result<Self, Error> {
        experts.sort_by_key(|(number, _)| *number);
        if !experts.iter().map(|(number, _)| *number).eq(0..count) {
            return Err(Error::tensor(
                name,
                format!("is there for {} experts, and not for all {count}", experts.len()),
            ));
        }
        let parts: Vec<_> = experts.into_iter().map(|(_, stored)| stored).collect();
        let Stored { shape, kind, .. } = &parts[0];
        if shape.len() != 2 || parts.iter().any(|part| part.shape != *shape || part.kind != *kind) {
            return Err(Error::tensor(name, "is not a matrix of one shape and type for all experts"));
        }
        Ok(Self { shape: [shape, &[count][..]].concat(), kind: *kind, parts, moves: Vec::new() })
    }

    /// Keeps the places along `axis` that `order` lists, in that order.
    pub fn pick(mut self, axis: usize, order: Vec<usize>) -> Self {
        let length = std::mem::replace(&mut self.shape[axis], order.len());
        self.moves.push(Move::Pick { inner: self.shape[..axis].iter().product(), length, order });
        self
    }

    /// Exchanges `axis` and the next.
    pub fn swap(mut self, axis: usize) -> Self {
        let inner = self.shape[..axis].iter().product();
        self.moves.push(Move::Swap { inner, columns: self.shape[axis], rows: self.shape[axis + 1] });
        self.shape.swap(axis, axis + 1);
        self
    }

    pub fn read(&self) -> Result<Vec<u8>, Error> {
        let mut data = self.parts[0].read()?;
        for part in &self.parts[1..] {
            data.extend(part.read()?);
        }
        let value_bytes = self.kind.block().1;
        for step in &self.moves {
            data = match *step {
                Move::Pick { inner, length, ref order } => gather(&data, inner * value_bytes, length, order),
                Move::Swap { inner, columns, rows } => {
                    let order: Vec<_> =
                        (0..columns * rows).map(|index| index % rows * columns + index / rows).collect();
                    gather(&data, inner * value_bytes, columns * rows, &order)
                }
            };
        }
        Ok(data)
    }
}

fn gather(data: &[u8], run_bytes: usize, length: usize, order: &[usize]) -> Vec<u8> {
    let mut out = Vec::with_capacity(data.len() / length * order.len());
    for runs in data.chunks(run_bytes * length) {
        for index in order {
            out.extend_from_slice(&runs[index * run_bytes..][..run_bytes]);
        }
    }
    out
}
