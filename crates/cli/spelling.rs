//! What messages call a setting: its flag, or its key in a row.

use engine::Setting;

pub fn as_flag(setting: Setting) -> String {
    match setting {
        Setting::NPredict => "-n".into(),
        Setting::CtxSize => "-c".into(),
        Setting::Continuations => "--continuation".into(),
        _ => format!("--{}", setting.name().replace('_', "-")),
    }
}

/// For a row, whose value may have come from either.
pub fn as_key_and_flag(setting: Setting) -> String {
    format!("{}/{}", setting.name(), as_flag(setting))
}

/// An error and its causes, in one line.
pub fn describe(error: &anyhow::Error, spell: fn(Setting) -> String) -> String {
    let text_of = |cause: &(dyn std::error::Error + 'static)| match cause.downcast_ref::<engine::Error>() {
        Some(error) => error.spelled(spell),
        None => cause.to_string(),
    };
    error.chain().map(text_of).collect::<Vec<_>>().join(": ")
}
