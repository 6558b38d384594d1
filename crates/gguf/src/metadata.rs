//! Typed key-value pairs.

use std::collections::BTreeMap;
use std::fmt;

use crate::Error;

/// The fixed-width value types, numbered as in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant is the name that GGUF gives the type")]
pub enum Scalar {
    U8 = 0,
    I8 = 1,
    U16 = 2,
    I16 = 3,
    U32 = 4,
    I32 = 5,
    F32 = 6,
    Bool = 7,
    U64 = 10,
    I64 = 11,
    F64 = 12,
}

pub(crate) const STRING_TAG: u32 = 8;
pub(crate) const ARRAY_TAG: u32 = 9;

impl Scalar {
    pub(crate) fn from_tag(tag: u32) -> Option<Self> {
        use Scalar::*;
        [U8, I8, U16, I16, U32, I32, F32, Bool, U64, I64, F64].into_iter().find(|kind| *kind as u32 == tag)
    }

    pub(crate) fn width(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    pub(crate) fn decode(self, bytes: &[u8]) -> Value {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let spare = 64 - 8 * self.width();
        match self {
            Self::Bool => Value::Bool(bits != 0),
            Self::F32 => Value::F32(f32::from_bits(bits as u32)),
            Self::F64 => Value::F64(f64::from_bits(bits)),
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Value::Integer(self, bits.into()),
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => {
                Value::Integer(self, ((bits << spare) as i64 >> spare).into())
            }
        }
    }
}

/// A list of strings in one allocation, because a vocabulary has hundreds of thousands.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Strings {
    text: String,
    ends: Vec<u32>,
}

impl Strings {
    /// Adds a string at the end.
    pub fn push(&mut self, item: &str) {
        self.text.push_str(item);
        self.ends.push(self.text.len() as u32);
    }

    /// The number of strings.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The strings, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.len()).map(|index| &self[index])
    }
}

impl std::ops::Index<usize> for Strings {
    type Output = str;

    #[inline]
    fn index(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.text[start as usize..self.ends[index] as usize]
    }
}

impl<S: AsRef<str>> FromIterator<S> for Strings {
    fn from_iter<I: IntoIterator<Item = S>>(items: I) -> Self {
        let mut strings = Self::default();
        for item in items {
            strings.push(item.as_ref());
        }
        strings
    }
}

/// One metadata value.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// An integer, with the type that it is stored as.
    Integer(Scalar, i128),
    /// A 32-bit float.
    F32(f32),
    /// A 64-bit float.
    F64(f64),
    /// A Boolean.
    Bool(bool),
    /// A string.
    String(String),
    /// An array of strings.
    Strings(Strings),
    /// An array of scalars, as its little-endian bytes.
    Scalars(Scalar, Vec<u8>),
}

impl Value {
    /// The items of an array of scalars.
    pub fn items(&self) -> Option<impl ExactSizeIterator<Item = Value>> {
        let Self::Scalars(kind, bytes) = self else { return None };
        Some(bytes.chunks_exact(kind.width()).map(|item| kind.decode(item)))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN_CHARACTERS: usize = 80;
        match self {
            Self::Integer(_, number) => write!(out, "{number}"),
            Self::F32(number) => write!(out, "{number:?}"),
            Self::F64(number) => write!(out, "{number:?}"),
            Self::Bool(flag) => write!(out, "{flag}"),
            Self::String(text) => match text.char_indices().nth(SHOWN_CHARACTERS) {
                Some((end, _)) => write!(out, "{:?}... ({} bytes)", &text[..end], text.len()),
                None => write!(out, "{text:?}"),
            },
            Self::Strings(items) => write!(out, "[{} strings]", items.len()),
            Self::Scalars(kind, bytes) => write!(out, "[{} of {kind:?}]", bytes.len() / kind.width()),
        }
    }
}

macro_rules! into_value {
    ($($from:ty, $value:ident => $make:expr;)*) => {$(
        impl From<$from> for Value {
            fn from($value: $from) -> Self {
                $make
            }
        }
    )*};
}

into_value! {
    u32, number => Value::Integer(Scalar::U32, number.into());
    f32, number => Value::F32(number);
    bool, flag => Value::Bool(flag);
    &str, text => Value::String(text.into());
    Strings, items => Value::Strings(items);
    &[u8], items => Value::Scalars(Scalar::U8, items.into());
    &[i32], items => Value::Scalars(Scalar::I32, items.iter().flat_map(|item| item.to_le_bytes()).collect());
    &[f32], items => Value::Scalars(Scalar::F32, items.iter().flat_map(|item| item.to_le_bytes()).collect());
}

/// A Rust type that a metadata value can be read as.
pub trait FromValue<'a>: Sized {
    /// What an error calls this type.
    const EXPECTED: &'static str;
    /// `None` if `value` has another type or does not fit.
    fn from_value(value: &'a Value) -> Option<Self>;
}

macro_rules! from_value {
    ($($to:ty, $expected:literal, $pattern:pat => $take:expr;)*) => {$(
        impl<'a> FromValue<'a> for $to {
            const EXPECTED: &'static str = $expected;

            fn from_value(value: &'a Value) -> Option<Self> {
                match value {
                    $pattern => $take,
                    #[allow(unreachable_patterns)]
                    _ => None,
                }
            }
        }
    )*};
}

from_value! {
    u32, "a whole number from 0 to 2^32", Value::Integer(_, number) => (*number).try_into().ok();
    usize, "a whole number from 0 to 2^32", value => u32::from_value(value).map(|number| number as usize);
    i64, "a whole number", Value::Integer(_, number) => (*number).try_into().ok();
    f32, "a finite number", value => match *value {
        Value::F32(number) => Some(number),
        Value::F64(number) => Some(number as f32),
        Value::Integer(_, number) => Some(number as f32),
        _ => None,
    }.filter(|number| number.is_finite());
    bool, "true or false", Value::Bool(flag) => Some(*flag);
    &'a str, "a string", Value::String(text) => Some(text);
    &'a Strings, "a list of strings", Value::Strings(items) => Some(items);
    &'a [u8], "a list of bytes", Value::Scalars(Scalar::U8 | Scalar::I8, bytes) => Some(bytes);
    Vec<u32>, "a list of whole numbers", value => value.items()?.map(|item| u32::from_value(&item)).collect();
    Vec<f32>, "a list of finite numbers", value => value.items()?.map(|item| f32::from_value(&item)).collect();
}

/// A file's key-value pairs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata(BTreeMap<String, Value>);

impl Metadata {
    /// The value of `key` if there is one. A value of another type is an error.
    pub fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>, Error> {
        let wrong =
            |value: &Value| Error::WrongType { key: key.into(), expected: T::EXPECTED, found: value.to_string() };
        self.0.get(key).map(|value| T::from_value(value).ok_or_else(|| wrong(value))).transpose()
    }

    /// The value of `key`, which must be there.
    pub fn require<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T, Error> {
        self.get(key)?.ok_or_else(|| Error::MissingKey(key.into()))
    }

    /// The architecture, which is also the prefix of its settings.
    pub fn architecture(&self) -> Result<&str, Error> {
        self.require("general.architecture").map(crate::names::plain_architecture)
    }

    /// Sets `key`, and returns the value that it had.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) -> Option<Value> {
        self.0.insert(key.into(), value.into())
    }

    /// Removes `key`, and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.0.remove(key)
    }

    /// Every key with its value, in the order of the keys.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub(crate) fn alignment(&self) -> Result<usize, Error> {
        match self.get::<usize>("general.alignment")?.unwrap_or(crate::DEFAULT_ALIGNMENT) {
            alignment if alignment.is_power_of_two() && alignment >= 8 => Ok(alignment),
            alignment => Err(Error::Damaged(format!("general.alignment is {alignment}, not a power of two from 8 up"))),
        }
    }
}
