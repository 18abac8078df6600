//! Derives the memory budget from physical memory, cgroup limits, `ulimit -v` and `ulimit -d`.

use rustix::process::{Resource, getrlimit};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::config::MIB;
use crate::{Error, Limits};

/// Minimum memory budget in bytes, which suffices for one job and one concurrent call.
pub const MIN_MEMORY_BYTES: u64 = 64 * MIB;
/// Address space per thread in bytes: a 2 MiB stack plus the thread's allocator pages.
const THREAD_BYTES: u64 = 4 * MIB;
/// An estimate of the number of threads that serve sockets and files.
const IO_THREAD_COUNT: usize = 8;

/// Limits glibc to one malloc arena if `ulimit -v` is set, because each arena reserves 64 MiB of
/// address space. Programs that embed the server use glibc's allocator.
pub fn limit_malloc_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if getrlimit(Resource::As).current.is_some() {
        #[expect(unsafe_code, reason = "neither std nor rustix wraps mallopt")]
        // SAFETY: `mallopt` takes two integers, and `M_ARENA_MAX` affects only later arenas.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
    }
}

/// Returns the memory budget of all calls and jobs, in bytes. `solver_thread_count` is the maximum
/// number of solver threads, whose stacks count toward the rlimits.
pub fn compute_memory_budget(limits: &Limits, solver_thread_count: usize) -> Result<u64, Error> {
    let mut system = System::new().map_err(Error::from_system_error)?;
    system.refresh_memory();
    let process_limit =
        get_process_memory_limit(&mut system, solver_thread_count + IO_THREAD_COUNT)?;
    let Some(memory_mib) = limits.memory_mib else {
        return Ok((process_limit / 5 * 4).max(MIN_MEMORY_BYTES));
    };
    let configured_bytes = u64::from(memory_mib.get()) * MIB;
    let budget = configured_bytes.min(process_limit.max(MIN_MEMORY_BYTES));
    if budget < configured_bytes {
        let used_mib = budget / MIB;
        tracing::warn!(
            memory_mib,
            used_mib,
            "limits.memory_mib exceeds the process's memory limit"
        );
    }
    Ok(budget)
}

/// Returns the minimum of physical memory, the cgroup limits and the unused rlimits, in bytes.
fn get_process_memory_limit(system: &mut System, thread_count: usize) -> Result<u64, Error> {
    let pid = sysinfo::get_current_pid().map_err(Error::from_system_error)?;
    let memory_only = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory_only);
    let process = system.process(pid);
    let get_remainder = |resource, used_bytes: u64| {
        let limit = getrlimit(resource).current?;
        Some(limit.saturating_sub(used_bytes + thread_count as u64 * THREAD_BYTES))
    };
    let limits = [
        process.and_then(|process| process.cgroup_limits()).map(|cgroup| cgroup.total_memory),
        // The container's limit applies if the process's cgroup has no memory controller.
        system.cgroup_limits().map(|cgroup| cgroup.total_memory),
        get_remainder(Resource::As, process.map_or(0, |process| process.virtual_memory())),
        get_remainder(Resource::Data, process.map_or(0, |process| process.memory())),
    ];
    Ok(limits.into_iter().flatten().fold(system.total_memory(), u64::min))
}
