//! How a file of rows is read, and the labels that its rows choose among.

use clap::Args;
use jobs::Reading;

#[derive(Args, Clone)]
pub struct ReadingArgs {
    /// The encoding of a text file of rows, such as windows-1252; by default UTF-8
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The split of a datasets folder, or the sheet of a workbook
    #[arg(long, value_name = "NAME")]
    split: Option<String>,
}

impl ReadingArgs {
    pub fn is_given(&self) -> bool {
        self.encoding.is_some() || self.split.is_some()
    }

    pub fn reading(&self) -> Reading {
        let mut reading = Reading::default();
        (reading.encoding, reading.split) = (self.encoding.clone(), self.split.clone());
        reading
    }
}

/// Those of `--labels`, as `A,B` or a JSON list.
pub fn listed_labels(text: &str) -> Vec<String> {
    // In `a, b` the space belongs to the comma, and in ` a, b` to the labels.
    let tidy = |label: &str| if text.starts_with(' ') { label } else { label.trim() }.to_owned();
    serde_json::from_str(text).unwrap_or_else(|_| text.split(',').map(tidy).collect())
}
