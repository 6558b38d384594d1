//! The files of a data set that is a folder.

use std::collections::BTreeSet;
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
    let mut files = parquet_files_in(&folder.join("data"))?;
    if files.is_empty() {
        files = parquet_files_in(folder)?;
    }
    let splits = Vec::from_iter(BTreeSet::from_iter(files.iter().map(|path| split_of(path))));
    if splits.is_empty() {
        return refusal(
            "it is a folder that `datasets` has not saved, and no Parquet file lies directly in it; give a file of rows",
        );
    }
    let chosen = reading.choose("splits", &splits)?;
    files.retain(|path| split_of(path) == *chosen);
    Ok(files)
}

/// With part 2 before part 10.
fn parquet_files_in(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = folder.read_dir().into_iter().flatten();
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, Error>>()?;
    files.retain(|path| Format::of(path) == Format::Parquet && !split_of(path).starts_with('.'));
    files.sort_by_cached_key(|path| (path.as_os_str().len(), path.clone()));
    Ok(files)
}

/// `train` for `train-00000-of-00002.parquet`, and `part` for the numbered files of Spark, Dask and Polars.
fn split_of(path: &Path) -> String {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let is_number = |word: &str| word.parse::<u64>().is_ok();
    let words: Vec<_> = name.split('-').collect();
    match words.windows(3).position(|three| is_number(three[0]) && three[1] == "of" && is_number(three[2])) {
        Some(shard) => words[..shard].join("-"),
        None if name
            .trim_start_matches("part")
            .split(['-', '.'])
            .find(|word| !word.is_empty())
            .is_some_and(is_number) =>
        {
            "part".into()
        }
        None => name.into(),
    }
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
