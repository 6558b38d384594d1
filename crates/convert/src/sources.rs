//! The files that a conversion depends on.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::folder::{ADAPTER_WEIGHTS, MODEL_WEIGHTS, OLDER_TOKENIZER_FILES, SETTINGS_FILES};
use crate::head::files_of_modules;
use crate::json::Json;

/// Every file in `folder` that converting it may read.
pub fn files_of(folder: &Path) -> Vec<PathBuf> {
    let mut names: BTreeSet<String> =
        SETTINGS_FILES.into_iter().chain(OLDER_TOKENIZER_FILES).map(String::from).collect();
    names.extend(files_of_modules(folder));
    for &weights in MODEL_WEIGHTS.iter().chain(ADAPTER_WEIGHTS) {
        let index = format!("{weights}.index.json");
        // An index that cannot be read stops the conversion before any shard is opened.
        if folder.join(&index).is_file()
            && let Ok(shards) = Json::optional(folder, &index).and_then(|index| index.section("weight_map"))
        {
            names.extend(shards.fields.values().filter_map(|name| name.as_str().map(String::from)));
        }
        names.extend([weights.into(), index]);
    }
    names.into_iter().map(|name| folder.join(name)).filter(|path| path.symlink_metadata().is_ok()).collect()
}
