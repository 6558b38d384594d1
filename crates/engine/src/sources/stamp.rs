//! Tells whether some files have changed, mostly without reading them.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::Xxh3;

const SAMPLES: u64 = 16;
const SAMPLE_BYTES: u64 = 4096;
/// Some file systems count time in steps of this size.
const CLOCK_STEP: Duration = Duration::from_secs(2);

/// What is quick to find out about some files, and differs once one is replaced or written.
pub(super) struct Stamp {
    pub hash: u64,
    /// If not, a file is so new that another change could leave its times as they are.
    pub is_settled: bool,
}

/// The file's number, and when it last changed. Unlike the time of modification, a copy cannot bring these along.
#[cfg(unix)]
fn identity(about: &Metadata) -> (u64, Option<SystemTime>) {
    use std::os::unix::fs::MetadataExt;
    let since_epoch = u64::try_from(about.ctime()).map(|seconds| Duration::new(seconds, about.ctime_nsec() as u32));
    (about.ino(), since_epoch.ok().map(|time| SystemTime::UNIX_EPOCH + time))
}

#[cfg(not(unix))]
fn identity(about: &Metadata) -> (u64, Option<SystemTime>) {
    (0, about.created().ok().max(about.modified().ok()))
}

impl Stamp {
    pub fn of(paths: &[PathBuf]) -> io::Result<Self> {
        let mut hash = Xxh3::new();
        let mut is_settled = true;
        for path in paths {
            let mut file = File::open(path)?;
            let about = file.metadata()?;
            let (number, changed) = identity(&about);
            is_settled &= changed.is_none_or(|time| time.elapsed().is_ok_and(|age| age > CLOCK_STEP));
            hash.update(format!("{:?}", (path, about.len(), about.modified().ok(), number, changed)).as_bytes());
            // A read-only image gives its files the same numbers and times whatever they hold.
            for sample in 0..SAMPLES {
                file.seek(SeekFrom::Start(about.len() / SAMPLES * sample))?;
                read_into(&mut hash, (&file).take(SAMPLE_BYTES))?;
            }
        }
        Ok(Self { hash: hash.digest(), is_settled })
    }
}

/// A hash of the files' names and of all that they hold.
pub(super) fn hash_of_contents(paths: &[PathBuf]) -> io::Result<u64> {
    let mut hash = Xxh3::new();
    for path in paths {
        hash.update(path.as_os_str().as_encoded_bytes());
        read_into(&mut hash, File::open(path)?)?;
    }
    Ok(hash.digest())
}

fn read_into(hash: &mut Xxh3, mut input: impl Read) -> io::Result<()> {
    let mut buffer = [0; 1 << 16];
    loop {
        match input.read(&mut buffer)? {
            0 => return Ok(()),
            count => hash.update(&buffer[..count]),
        }
    }
}
