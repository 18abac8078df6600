//! Tests that the memory budget respects rlimits and the physical memory size.

#![cfg(target_os = "linux")]

use futures_util::future::join_all;
use shared::learn::{Method, Settings};
use tempfile::TempDir;
use tonic::Code;

use crate::support::{ServerProcess, TestJob, assert_rpc_error, read_log};

#[tokio::test]
async fn admitted_jobs_complete_under_rlimit() {
    for (flag, limit_mib) in [("-v", 512), ("-v", 1200), ("-d", 512)] {
        let directory = TempDir::new().unwrap();
        let prelude = format!("ulimit {flag} {}", limit_mib << 10);
        let server = ServerProcess::start_with_prelude(&prelude, directory.path(), &[]);
        let client = server.create_client();
        let budget_mib = client.get_limits().await.memory_bytes >> 20;
        assert!(
            (limit_mib / 3..limit_mib * 4 / 5).contains(&budget_mib),
            "{prelude}: {budget_mib}"
        );

        let oversized = TestJob::new_small(9).with_spec(|spec| spec.signals = limit_mib << 14);
        assert_rpc_error(client.create_job(&oversized).await, Code::ResourceExhausted, "memory");
        // MOD allocates atom_count² sums, so these jobs use much memory with little computation.
        let settings = Settings {
            method: Method::Mod,
            atoms: 1500,
            iterations: 1,
            ..TestJob::create_training_settings()
        };
        let jobs = [1, 2, 3].map(|job_number| TestJob::new::<f64>(job_number, 1600, settings));
        for result in join_all(jobs.iter().map(|job| client.run_job(job))).await {
            assert_eq!(result.unwrap().summary.history.len(), 1, "{prelude}");
        }
    }
}

#[tokio::test]
async fn memory_budget_is_capped_by_rlimit() {
    let directory = TempDir::new().unwrap();
    let limits = [("MEMORY_MIB", "4096")];
    let server = ServerProcess::start_with_prelude("ulimit -v 524288", directory.path(), &limits);
    assert!(server.create_client().get_limits().await.memory_bytes < 512 << 20);
    assert!(read_log(directory.path()).contains("limits.memory_mib exceeds"));
}

#[tokio::test]
async fn memory_budget_is_capped_by_physical_memory() {
    let directory = TempDir::new().unwrap();
    let server = ServerProcess::start(directory.path(), &[("MEMORY_MIB", "4000000000")]);
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let total_kib: u64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(server.create_client().get_limits().await.memory_bytes <= total_kib << 10);
    assert!(read_log(directory.path()).contains("limits.memory_mib exceeds"));
}
