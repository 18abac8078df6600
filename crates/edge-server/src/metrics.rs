//! Prometheus metrics. No label contains a tenant name or a job id.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use shared::protocol::v1::JobState;

/// Number of buckets of the `call_seconds` histogram. The bounds double from 1 ms to 37 hours,
/// because a `WatchJob` call lasts as long as its job.
const LATENCY_BUCKET_COUNT: u16 = 28;
const JOB_STATE_LABELS: [(JobState, &str); 6] = [
    (JobState::Uploading, "uploading"),
    (JobState::Queued, "queued"),
    (JobState::Running, "running"),
    (JobState::Succeeded, "succeeded"),
    (JobState::Failed, "failed"),
    (JobState::Cancelled, "cancelled"),
];

type MetricLabels = Vec<(&'static str, String)>;

pub struct ServerMetrics {
    calls: Family<MetricLabels, Counter>,
    call_seconds: Family<MetricLabels, Histogram>,
    jobs: Family<MetricLabels, Gauge>,
    pub open_calls: Gauge,
    pub reserved_memory_bytes: Gauge,
    pub memory_limit_bytes: Gauge,
    pub coded_signals: Counter,
    pub uploaded_bytes: Counter,
    pub iterations: Counter,
}

impl ServerMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        let call_seconds = Family::<MetricLabels, Histogram>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.001, 2.0, LATENCY_BUCKET_COUNT))
        });
        registry.register("call_seconds", "Duration of calls in seconds", call_seconds.clone());
        Self {
            call_seconds,
            calls: add_metric(registry, "calls", "Finished calls, by method and status"),
            jobs: add_metric(registry, "jobs", "Stored jobs, by state"),
            open_calls: add_metric(registry, "open_calls", "Calls that count against limits.calls"),
            reserved_memory_bytes: add_metric(
                registry,
                "reserved_memory_bytes",
                "Bytes of reserved memory",
            ),
            memory_limit_bytes: add_metric(
                registry,
                "memory_limit_bytes",
                "Bytes of the memory budget",
            ),
            coded_signals: add_metric(registry, "coded_signals", "Signals of Encode and Compress"),
            uploaded_bytes: add_metric(registry, "uploaded_bytes", "Bytes of uploaded rows"),
            iterations: add_metric(registry, "iterations", "Completed training iterations"),
        }
    }

    pub fn record_call(&self, method: &str, status: String, duration: Duration) {
        let method = ("method", method.to_owned());
        self.call_seconds.get_or_create(&vec![method.clone()]).observe(duration.as_secs_f64());
        self.calls.get_or_create(&vec![method, ("status", status)]).inc();
    }

    /// Sets the job count of each state. `job_states` has one element per job.
    pub fn record_job_states(&self, job_states: &[JobState]) {
        for (state, label) in JOB_STATE_LABELS {
            let job_count = job_states.iter().filter(|&&job_state| job_state == state).count();
            self.jobs.get_or_create(&vec![("state", label.into())]).set(job_count as i64);
        }
    }
}

pub fn add_metric<M>(registry: &mut Registry, name: &str, help: &str) -> M
where
    M: Metric + Clone + Default,
{
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
