//! The `edge-server` executable.

mod cli;

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::Parser;
use rustix::process::{Resource, getrlimit};

/// The global allocator. mimalloc avoids the page faults that glibc's `malloc` causes by returning
/// freed chunk buffers to the kernel.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    limit_allocator_reservations();
    match cli::CliArguments::parse().run_command() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Re-executes the process with smaller allocator arenas if `ulimit -v` or `ulimit -d` is set. Both
/// limits count mimalloc's 1 GiB mappings and glibc's 64 MiB per thread. The first mapping precedes
/// `main`, so only environment variables can configure it.
fn limit_allocator_reservations() {
    const VARIABLES: [(&str, &str); 3] = [
        ("MIMALLOC_ARENA_RESERVE", "32MiB"),
        ("MIMALLOC_ARENA_MAX_OBJECT_SIZE", "8MiB"),
        ("MALLOC_ARENA_MAX", "1"),
    ];
    let has_limit = |resource| getrlimit(resource).current.is_some();
    if (has_limit(Resource::As) || has_limit(Resource::Data))
        && env::var_os(VARIABLES[0].0).is_none()
        && let Ok(program) = env::current_exe()
    {
        // If `exec` fails, this process continues with a smaller memory budget.
        let _ = Command::new(program).args(env::args_os().skip(1)).envs(VARIABLES).exec();
    }
}
