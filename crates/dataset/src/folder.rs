//! The files of a data set that is a folder.

use std::path::{Path, PathBuf};

use engine::Error;
use serde_json::Value;

use crate::entry::refusal;
use crate::{Format, Reading};

/// The files of the chosen split, in order. `folder` is one that `save_to_disk` of the `datasets` library wrote, or one of
/// Parquet files as the hub has them.
pub fn files_of_split(folder: &Path, reading: &Reading) -> Result<Vec<PathBuf>, Error> {
    if let Some(splits) = names_in(&folder.join("dataset_dict.json"), |index| &index["splits"], |split| split)? {
        return files_of_split(&folder.join(reading.choose("splits", &splits)?), &Reading::default());
    }
    if let Some(names) = names_in(&folder.join("state.json"), |state| &state["_data_files"], |file| &file["filename"])?
    {
        reading.refuse_split()?;
        return Ok(names.iter().map(|name| folder.join(name)).collect());
    }
    let entries = [folder.into(), folder.join("data")].into_iter().flat_map(|one: PathBuf| one.read_dir()).flatten();
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, Error>>()?;
    files.retain(|path| Format::of(path) == Format::Parquet && !split_of(path).is_empty());
    files.sort();
    let mut splits: Vec<_> = files.iter().map(|path| split_of(path)).collect();
    splits.dedup();
    if splits.is_empty() {
        return refusal("it is a folder that `datasets` has not saved, and has no Parquet files; give a file of rows");
    }
    let chosen = reading.choose("splits", &splits)?;
    files.retain(|path| split_of(path) == *chosen);
    Ok(files)
}

/// `train` for `train-00000-of-00002.parquet`, and nothing for a hidden file.
fn split_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().split(['-', '.']).next().unwrap_or_default().into()
}

/// The names that an index file lists, if it exists. None may lead out of the folder.
fn names_in(path: &Path, list: fn(&Value) -> &Value, name: fn(&Value) -> &Value) -> Result<Option<Vec<String>>, Error> {
    if !path.is_file() {
        return Ok(None);
    }
    let index: Value = serde_json::from_slice(&std::fs::read(path)?).unwrap_or_default();
    let plain = |item| name(item).as_str().filter(|name| Path::new(name).file_name() == Some(name.as_ref()));
    match list(&index).as_array().and_then(|items| items.iter().map(|item| plain(item).map(String::from)).collect()) {
        Some(names) => Ok(Some(names)),
        None => refusal(format!("{} is not as `datasets` writes it", path.display())),
    }
}
