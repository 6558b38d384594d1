//! How much memory and how many cores this process may use.

use sysinfo::{MemoryRefreshKind, System};

/// The least of what the machine has free, a container's limit, and the address space left beside `mapped` bytes.
pub(crate) fn available(mapped: usize) -> usize {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    available_in(system, mapped)
}

fn available_in(system: System, mapped: usize) -> usize {
    const PROGRAM_ADDRESS_SPACE: u64 = 256 << 20;
    #[cfg(unix)]
    let address_space = rlimit::Resource::AS.get_soft().ok().filter(|&limit| limit != rlimit::INFINITY);
    #[cfg(not(unix))]
    let address_space: Option<u64> = None;
    // A sandbox without /proc says nothing of its memory, and sysinfo then panics if it is asked for more.
    let system = Some(system).filter(|system| system.total_memory() > 0);
    let limits = [
        system.as_ref().map(System::available_memory).filter(|&bytes| bytes > 0),
        system.as_ref().and_then(System::cgroup_limits).map(|limits| limits.total_memory.saturating_sub(limits.rss)),
        // A growing cache reserves up to twice what it uses.
        address_space.map(|limit| limit.saturating_sub(mapped as u64 + PROGRAM_ADDRESS_SPACE) / 2),
    ];
    limits.into_iter().flatten().min().map_or(usize::MAX, |bytes| bytes as usize)
}

/// About the most that repacked copies of a model's matrices take.
pub(crate) fn of_repacking(model: &gguf::Gguf) -> usize {
    model.tensors().iter().filter(|tensor| tensor.kind.is_quantized()).map(|tensor| tensor.data().len()).sum()
}

/// How much of the `available` memory a shared engine leaves to its caller.
pub(crate) fn share_of_caller(available: usize) -> usize {
    (available / 2).min((1 << 30) + available / 8)
}

/// An amount of memory as people write it.
pub fn show(bytes: usize) -> String {
    let mut amount = bytes as f64 / 1024.0;
    for unit in ["KiB", "MiB", "GiB"] {
        if amount < 1024.0 {
            return format!("{amount:.2} {unit}");
        }
        amount /= 1024.0;
    }
    format!("{amount:.2} TiB")
}

/// The number of cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// How many threads to compute with, unless the user says.
pub(crate) fn default_threads() -> usize {
    // Apple's efficiency cores are several times slower than the others, which would wait for their last tasks.
    #[cfg(target_os = "macos")]
    if let Ok(sysctl::CtlValue::Int(count @ 1..)) =
        sysctl::Sysctl::new("hw.perflevel0.logicalcpu").and_then(|setting: sysctl::Ctl| sysctl::Sysctl::value(&setting))
    {
        return cores().min(count as usize);
    }
    cores()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_system_that_tells_nothing_sets_no_limit() {
        assert!(super::available_in(sysinfo::System::new(), 0) > 1 << 30);
    }
}
