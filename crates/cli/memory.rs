//! How much memory this process may still take.

use rustix::process::{Resource, getrlimit};
use sysinfo::{MemoryRefreshKind, System};

/// The least of what the machine has free, a container's limit, and the address space left beside `mapped` bytes.
pub fn available(mapped: usize) -> usize {
    const PROGRAM_ADDRESS_SPACE: u64 = 256 << 20;
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let limits = [
        Some(system.available_memory()).filter(|&bytes| bytes > 0),
        system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss)),
        // A growing cache reserves up to twice what it uses.
        getrlimit(Resource::As).current.map(|limit| limit.saturating_sub(mapped as u64 + PROGRAM_ADDRESS_SPACE) / 2),
    ];
    limits.into_iter().flatten().min().map_or(usize::MAX, |bytes| bytes as usize)
}

pub fn show(bytes: usize) -> indicatif::HumanBytes {
    indicatif::HumanBytes(bytes as u64)
}
