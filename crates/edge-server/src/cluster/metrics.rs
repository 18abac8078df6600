use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::metrics::add_metric;

pub struct ClusterMetrics {
    pub workers: Gauge,
    pub worker_failures: Counter,
    pub round_trips: Counter,
    pub shard_bytes: Counter,
    pub traffic: TrafficCounters,
}

/// Counts the bytes of dataflow messages.
#[derive(Clone, Default)]
pub struct TrafficCounters {
    pub sent_bytes: Counter,
    pub received_bytes: Counter,
}

impl ClusterMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        let mut add_counter = |name, help| add_metric::<Counter>(registry, name, help);
        Self {
            worker_failures: add_counter("worker_losses", "Worker failures during a job"),
            round_trips: add_counter("worker_round_trips", "Requests that all workers answered"),
            shard_bytes: add_counter("worker_dealt_bytes", "Bytes of rows sent to workers"),
            traffic: TrafficCounters {
                sent_bytes: add_counter("worker_sent_bytes", "Bytes of requests to workers"),
                received_bytes: add_counter("worker_received_bytes", "Bytes of worker replies"),
            },
            workers: add_metric(registry, "workers", "Connected workers"),
        }
    }
}
