//! What a file of rows does not say of itself.

use std::io::Read;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use engine::{Error, Message};

/// How to read a file of rows.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reading {
    /// That of a text file, such as `windows-1252`. The default is UTF-8, and a byte-order mark beats both.
    pub encoding: Option<String>,
    /// The split of a folder of the `datasets` library, or the sheet of a workbook.
    pub split: Option<String>,
}

impl Reading {
    /// The text of `input` as UTF-8.
    pub(crate) fn decoded<R: Read>(&self, input: R) -> Result<impl Read + use<R>, Error> {
        let find = |name: &String| {
            let unknown = || {
                Message::new("{encoding}").and_plain(format!(" {name:?} is not one such as windows-1252 or shift_jis"))
            };
            Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| Error::Setting(unknown()))
        };
        // UTF-8 is passed on as it is, so that a fault in it is found and not replaced.
        let encoding = self.encoding.as_ref().map(find).transpose()?.filter(|&one| one != encoding_rs::UTF_8);
        let mut builder = DecodeReaderBytesBuilder::new();
        Ok(builder.encoding(encoding).bom_override(true).utf8_passthru(encoding.is_none()).strip_bom(true).build(input))
    }

    pub(crate) fn refuse_encoding(&self) -> Result<(), Error> {
        self.encoding
            .as_ref()
            .map_or(Ok(()), |_| Err(Error::setting("it is not a text file, so it has no use for {encoding}")))
    }

    pub(crate) fn refuse_split(&self) -> Result<(), Error> {
        self.split
            .as_ref()
            .map_or(Ok(()), |_| Err(Error::setting("it has neither splits nor sheets, so it has no use for {split}")))
    }

    /// The one of some splits or sheets, which are `called` so, that is meant.
    pub(crate) fn choose<'a>(&self, called: &str, names: &'a [String]) -> Result<&'a String, Error> {
        let chosen = match (&self.split, names) {
            (None, [only]) => Some(only),
            (wanted, _) => names.iter().find(|name| Some(*name) == wanted.as_ref()),
        };
        chosen.ok_or_else(|| Error::advising(format!("it has the {called} {names:?}"), "name one with {split}"))
    }
}
