//! What messages call a setting: its flag.

use engine::Setting;

/// The flags that people know better by their short forms.
const SHORT: [(&str, &str); 9] = [
    ("n_predict", "-n"),
    ("ctx_size", "-c"),
    ("model", "-m"),
    ("hf_repo", "-hf"),
    ("model_draft", "-md"),
    ("n_gpu_layers", "-ngl"),
    ("ubatch_size", "-ub"),
    ("parallel", "-np"),
    ("output", "-o"),
];

/// The long flag for the setting or the option of this `name`, without its dashes.
pub fn long_flag(name: &str) -> String {
    Setting::from_key(name).and_then(|setting| setting.declaration().flag).unwrap_or(name).replace('_', "-")
}

pub fn flag_of(name: &str) -> String {
    SHORT
        .iter()
        .find(|(known, _)| *known == name)
        .map_or_else(|| format!("--{}", long_flag(name)), |(_, short)| (*short).into())
}

pub fn as_flag(setting: Setting) -> String {
    flag_of(setting.name())
}
