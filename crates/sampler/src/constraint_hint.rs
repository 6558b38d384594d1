//! The text that a constraint makes likely to come next, for speculation to guess. It decides nothing.

use crate::Constraint;

/// Enough for the punctuation between two values of JSON, with a key.
const MAX_BYTES: usize = 64;

/// Text that will probably come next.
#[derive(Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Hint {
    /// It may end inside a character.
    pub bytes: Vec<u8>,
    /// Whether the constraint forces its start. Otherwise it supposes that the current string or number ends here.
    pub is_forced: bool,
}

/// `start` is how the output began, and `last` its latest byte.
pub(crate) fn hint(constraint: &Constraint, start: &[u8], last: Option<u8>) -> Hint {
    let is_compact = start.windows(3).any(|bytes| bytes.starts_with(b"\":") && bytes[2] != b' ');
    let follow = |mut constraint: Constraint, mut bytes: Vec<u8>| {
        while bytes.len() < MAX_BYTES
            && let Some(byte) = next_byte(&mut constraint, bytes.last().copied().or(last), is_compact)
            && constraint.take_byte(byte)
        {
            bytes.push(byte);
        }
        bytes
    };
    let forced = follow(constraint.clone(), Vec::new());
    // A value that has only just begun seldom ends.
    if !forced.is_empty() || last.is_none_or(|last| b"\" :".contains(&last)) {
        return Hint { bytes: forced, is_forced: true };
    }
    let mut closed = constraint.clone();
    let Some(closer) = [b'"', b','].into_iter().find(|&closer| closed.take_byte(closer)) else {
        return Hint::default();
    };
    let bytes = follow(closed, vec![closer]);
    if bytes.len() > 1 { Hint { bytes, is_forced: false } } else { Hint::default() }
}

/// The only byte that can come, or the optional space after a comma or a colon.
fn next_byte(constraint: &mut Constraint, last: Option<u8>, is_compact: bool) -> Option<u8> {
    // Listing all the bytes is slow in free text, which two letters give away.
    if constraint.allows_byte(b'q') && constraint.allows_byte(b'x') {
        return None;
    }
    let mut allowed = constraint.allowed_bytes();
    if allowed.len() > 1 && allowed.contains(&b' ') && matches!(last, Some(b',' | b':')) {
        allowed.retain(|&byte| (byte == b' ') != is_compact);
    }
    if let [only] = allowed[..] { Some(only) } else { None }
}
