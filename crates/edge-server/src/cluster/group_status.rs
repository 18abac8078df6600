use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

/// The stop token and first peer failure of a dataflow, shared by all `SocketAdapter`s.
#[derive(Clone, Default)]
pub struct WorkerGroupStatus {
    pub stop_token: CancellationToken,
    /// The index of the first peer whose connection failed.
    failed_peer_index: Arc<OnceLock<usize>>,
}

impl WorkerGroupStatus {
    /// Records `peer_index` as failed and cancels `stop_token`. Has no effect if `stop_token` is
    /// already cancelled.
    pub fn record_peer_failure(&self, peer_index: usize) {
        if !self.stop_token.is_cancelled() {
            self.failed_peer_index.set(peer_index).ok();
            self.stop_token.cancel();
        }
    }

    pub fn failed_peer_index(&self) -> Option<usize> {
        self.failed_peer_index.get().copied()
    }
}
