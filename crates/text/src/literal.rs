//! Follows places in a message through a template, so that they can be found again in what it writes.

use std::ops::Range;

use crate::Error;

/// A character that Unicode reserves for a program's own use, and that marks such places.
pub(crate) struct LiteralMarks {
    mark: char,
    /// The mark as `tojson(ensure_ascii=True)` writes it.
    escaped: String,
}

impl LiteralMarks {
    pub fn absent_from(text: &str) -> Result<Self, Error> {
        let mut all = ('\u{fdd0}'..='\u{fdef}').map(|mark| Self { mark, escaped: format!("\\u{:x}", u32::from(mark)) });
        let unused = all.find(|marks| !text.contains(marks.mark) && !text.contains(&marks.escaped));
        unused.ok_or_else(|| Error::Template("the messages hold every one of Unicode's noncharacters".into()))
    }

    /// Puts a mark before the last character of each span. There, it is not left behind if the template cuts the text.
    pub fn insert(&self, text: &str, spans: impl Iterator<Item = Range<usize>>) -> String {
        let mut marked = String::new();
        let mut copied = 0;
        for span in spans {
            let place = text.floor_char_boundary(span.end - 1);
            marked += &text[copied..place];
            marked.push(self.mark);
            copied = place;
        }
        marked + &text[copied..]
    }

    /// The text without its marks, and the places where they were, in order.
    pub fn remove(&self, marked: &str) -> (String, Vec<usize>) {
        let mut text = String::new();
        let mut places = Vec::new();
        for piece in marked.split(self.mark).flat_map(|piece| piece.split(&self.escaped)) {
            text += piece;
            places.push(text.len());
        }
        places.pop();
        (text, places)
    }
}
