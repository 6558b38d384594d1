//! The `HF_*` variables, which mean what they mean to the Python client.

use std::path::PathBuf;
use std::time::Duration;

const USUAL_PATIENCE: Duration = Duration::from_secs(20);

/// A variable, unless it is empty.
pub(crate) fn text(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) fn is_on(name: &str) -> bool {
    text(name).is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()))
}

/// A path in which `~` and `$NAME` stand for what they do in a shell.
fn path(name: &str) -> Option<PathBuf> {
    let Some(value) = text(name) else {
        return std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    };
    let home = || std::env::home_dir()?.into_os_string().into_string().ok();
    Some(shellexpand::full_with_context_no_errors(&value, home, |name| std::env::var(name).ok()).as_ref().into())
}

pub(crate) fn home() -> PathBuf {
    let user_cache = || std::env::home_dir().unwrap_or_else(std::env::temp_dir).join(".cache");
    path("HF_HOME").unwrap_or_else(|| path("XDG_CACHE_HOME").unwrap_or_else(user_cache).join("huggingface"))
}

/// Where downloads are kept.
pub(crate) fn downloads() -> PathBuf {
    path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| home().join("hub"))
}

pub(crate) fn token_file() -> PathBuf {
    path("HF_TOKEN_PATH").unwrap_or_else(|| home().join("token"))
}

pub(crate) fn endpoint() -> String {
    text("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').into()
}

pub(crate) fn is_offline() -> bool {
    is_on(if text("HF_HUB_OFFLINE").is_some() { "HF_HUB_OFFLINE" } else { "TRANSFORMERS_OFFLINE" })
}

pub(crate) fn user_agent() -> String {
    let origin = text("HF_HUB_USER_AGENT_ORIGIN").map(|origin| format!("; origin/{origin}"));
    format!("runner/{}{}", env!("CARGO_PKG_VERSION"), origin.unwrap_or_default())
}

/// How long the hub may be silent, and the variable that changes it.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    pub time: Duration,
    pub variable: &'static str,
}

impl Patience {
    fn of(variable: &'static str) -> Option<Self> {
        let seconds = text(variable)?.trim().parse().ok().filter(|&seconds| seconds > 0)?;
        Some(Self { time: Duration::from_secs(seconds), variable })
    }

    pub fn for_downloads() -> Self {
        let variable = "HF_HUB_DOWNLOAD_TIMEOUT";
        Self::of(variable).unwrap_or(Self { time: USUAL_PATIENCE, variable })
    }

    pub fn for_metadata() -> Self {
        Self::of("HF_HUB_ETAG_TIMEOUT").unwrap_or_else(Self::for_downloads)
    }
}
