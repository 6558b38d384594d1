//! The kinds of file that runner writes, how each is recognised, and the names that it may have.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use gguf::Gguf;

use crate::Error;

/// Programs choose how to open a file by these endings. Any other ending promises nothing.
const KNOWN_ENDINGS: &str = "7z arrow avro bz2 csv db docx duckdb feather gguf gz h5 htm html ipynb json jsonl lz4 md \
    ndjson npy npz ods onnx orc parquet pdf pickle pkl png pq pt pth safetensors sqlite svg tab tar tgz toml tsv txt xls \
    xlsm xlsx xml xz yaml yml zip zst";

const FOR_RECORDS: &str = "end its name in .jsonl, or in .csv, .tsv, .parquet or .xlsx for a table";

/// A file is recognised by this much of its beginning.
const START_BYTES: u64 = 4096;

/// What an output holds.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Kind {
    /// A model in GGUF.
    Model,
    /// An adapter in GGUF.
    Adapter,
    /// Records in JSON Lines, whole or with some of their fields.
    Records,
    /// Records in CSV or TSV.
    Table,
    /// Records in Parquet.
    Parquet,
    /// Records in an Excel workbook.
    Workbook,
    /// The whole records that an unfinished batch keeps beside its output.
    Journal,
    /// The page of an evaluation.
    Report,
    /// The results of a suite.
    JUnit,
    /// Computed prompts. Its own reader says what it may replace.
    PromptCache,
    /// What speculation has learned. Its own reader says what it may replace.
    GuessTable,
}

fn ending_of(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

impl Kind {
    fn title(self) -> &'static str {
        match self {
            Self::Model => "a model in GGUF",
            Self::Adapter => "an adapter in GGUF",
            Self::Records => "a file of records in JSON Lines",
            Self::Table => "a table",
            Self::Parquet => "a Parquet file",
            Self::Workbook => "a workbook",
            Self::Journal => "the journal of a batch",
            Self::Report => "an evaluation's report in HTML",
            Self::JUnit => "JUnit XML",
            Self::PromptCache | Self::GuessTable => "in a format of runner's own",
        }
    }

    /// The known endings that it may have, and advice for a name with another.
    fn endings(self) -> (&'static [&'static str], &'static str) {
        match self {
            Self::Model | Self::Adapter => (&["gguf"], "end its name in .gguf"),
            Self::Records => (&["jsonl", "ndjson", "txt"], FOR_RECORDS),
            Self::Table => (&["csv", "tsv", "tab"], FOR_RECORDS),
            Self::Parquet => (&["parquet", "pq"], FOR_RECORDS),
            Self::Workbook => (&["xlsx"], FOR_RECORDS),
            Self::Report => (&["html", "htm"], "end its name in .html"),
            Self::JUnit => (&["xml"], "end its name in .xml"),
            Self::Journal | Self::PromptCache | Self::GuessTable => (&[], "end its name in .bin"),
        }
    }

    /// Whether it keeps work for later runs. Several engines may share one, and it is its owner's alone.
    pub(crate) fn is_saved_work(self) -> bool {
        matches!(self, Self::PromptCache | Self::GuessTable)
    }

    /// Whether it shows what the run's texts say.
    pub(crate) fn quotes_texts(self) -> bool {
        !matches!(self, Self::Model | Self::Adapter)
    }

    pub(crate) fn check_name(self, path: &Path) -> Result<(), Error> {
        let ending = ending_of(path);
        let (own, advice) = self.endings();
        if KNOWN_ENDINGS.split_whitespace().any(|known| known == ending) && !own.contains(&ending.as_str()) {
            return Err(Error::Name { path: path.into(), kind: self.title(), advice });
        }
        Ok(())
    }

    /// Refuses to replace the plain file at `path`, unless it is empty or of this kind.
    pub(crate) fn check_contents(self, path: &Path) -> Result<(), Error> {
        let failure = |cause| Error::Write { path: path.into(), cause };
        let file = File::open(path).map_err(failure)?;
        let mut start = Vec::new();
        (&file).take(START_BYTES).read_to_end(&mut start).map_err(failure)?;
        if start.is_empty() || self.describes(&file, &start, &ending_of(path)) {
            return Ok(());
        }
        Err(Error::OtherKind { path: path.into(), kind: self.title() })
    }

    fn describes(self, file: &File, start: &[u8], ending: &str) -> bool {
        const RECORD_START: &str = r#"{"id":"#;
        // After a crash, a file system may have zeros in place of the last bytes.
        let text = String::from_utf8_lossy(start);
        let text = text.trim_end_matches('\0');
        let is_text = !text.contains('\0') || start.starts_with(b"\xff\xfe");
        match self {
            Self::Model | Self::Adapter => start.starts_with(b"GGUF") && self.describes_gguf(file),
            Self::Records => is_text && (text.starts_with("{\"") || ["jsonl", "ndjson"].contains(&ending)),
            Self::Table => is_text,
            Self::Parquet => start.starts_with(b"PAR1"),
            Self::Workbook => start.starts_with(b"PK\x03"),
            Self::Journal => {
                let is_cut_short =
                    !text.contains('\n') && (text.starts_with(RECORD_START) || RECORD_START.starts_with(text));
                is_cut_short || text.starts_with(RECORD_START) && text.contains(r#","prompt_tokens":["#)
            }
            Self::Report => text.starts_with("<!DOCTYPE html>") && text.contains("<title>Evaluation on "),
            Self::JUnit => text.starts_with("<?xml") && text.contains("<testsuite"),
            Self::PromptCache | Self::GuessTable => true,
        }
    }

    fn describes_gguf(self, file: &File) -> bool {
        // One that is cut off is of no use as either kind.
        let Ok(gguf) = Gguf::from_file(file) else { return true };
        let wanted = if self == Self::Adapter { "adapter" } else { "model" };
        gguf.metadata.get("general.type").ok().flatten().unwrap_or("model") == wanted
    }
}
