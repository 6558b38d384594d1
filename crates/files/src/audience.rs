//! Who may read a new file.

use std::fs::{OpenOptions, Permissions};
use std::path::Path;

/// Who may read a new file, as far as the umask allows. It has no effect on Windows, where a file takes its folder's rules.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Audience {
    mode: u32,
}

impl Audience {
    /// Anyone.
    pub const ANYONE: Self = Self { mode: 0o666 };
    /// Only its owner.
    pub const OWNER: Self = Self { mode: 0o600 };

    /// For a file at `path` that is made from `sources`: those who can read all of them.
    pub fn of<'a>(sources: impl IntoIterator<Item = &'a Path>, path: &Path) -> Self {
        let mode = sources.into_iter().fold(Self::ANYONE.mode, |mode, source| mode & mode_after(source, path));
        Self { mode }
    }

    /// Options that give a file which they create this audience.
    pub fn options(self) -> OpenOptions {
        #[cfg_attr(not(unix), allow(unused_mut))]
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, self.mode);
        options
    }

    pub(crate) fn permissions(self) -> Option<Permissions> {
        #[cfg(unix)]
        return Some(std::os::unix::fs::PermissionsExt::from_mode(self.mode));
        #[cfg(not(unix))]
        None
    }
}

/// The widest mode with which a file at `path` shows nobody what `source` hides from them.
#[cfg(unix)]
fn mode_after(source: &Path, path: &Path) -> u32 {
    use std::os::unix::fs::PermissionsExt;
    let mode_of = |path: &Path| path.metadata().map_or(0, |about| about.permissions().mode());
    // A pipe has no place, and nothing is known of where its text came from.
    let Ok(source) = source.canonicalize() else { return Audience::OWNER.mode };
    let path = crate::paths::resolved(path);
    // The folders that hold both files hide both alike.
    let folders = source.ancestors().skip(1).take_while(|folder| !path.starts_with(folder));
    let searchers = folders.fold(0o011, |bits, folder| bits & mode_of(folder));
    let readers = mode_of(&source) >> 2 & searchers;
    Audience::OWNER.mode | (readers * 0o6)
}

#[cfg(not(unix))]
fn mode_after(_source: &Path, _path: &Path) -> u32 {
    Audience::ANYONE.mode
}
