//! Coordinator-side training: runs each pass over the signals locally or on workers.

use std::ops::Range;

use super::messages::{ReductionRequest, WorkerReply, WorkerRequest, serialize_atoms};
use super::partial_sums::PartialSums;
use super::sharding::ShardingPlan;
use super::worker_state::WorkerState;
use crate::learn::pass::PassContext;
use crate::linalg::{MatrixRef, Real};
use crate::pursuit::{Codes, Dictionary};
use crate::{Error, Result};

/// The connection to workers that each hold one shard of the signals.
pub trait WorkerTransport: Sync {
    /// The assignment of signals to workers.
    fn sharding_plan(&self) -> &ShardingPlan;

    /// Passes `request` to every worker's [`WorkerState::handle_request`], and returns the replies
    /// in order of worker index.
    fn broadcast_request(&self, request: WorkerRequest) -> Result<Vec<WorkerReply>>;
}

/// Selects local or distributed execution of the passes over the signals. The results are
/// bit-identical in both modes.
#[derive(Clone, Copy)]
pub enum Executor<'a> {
    /// Runs the passes on the current rayon thread pool.
    Local,
    /// Runs the passes on workers that hold shards of the signals. The coordinator still reads the
    /// signals for atom replacement, and for the moments of the online method.
    Distributed(&'a dyn WorkerTransport),
}

impl Executor<'_> {
    /// Calls `visit` with the signals in `batch` and their codes.
    pub(crate) fn encode_batch<T: Real>(
        self,
        pass: PassContext<T>,
        dictionary: &Dictionary<T>,
        batch: Range<usize>,
        visit: &mut impl FnMut(MatrixRef<T>, &Codes<T>) -> Result<()>,
    ) -> Result<()> {
        let Self::Distributed(workers) = self else {
            return pass.encode_rows(dictionary, batch, visit);
        };
        pass.cancellation.check_cancelled()?;
        pass.signals.visit_rows(batch.clone(), &mut |block| {
            visit(block, &gather_codes(workers, dictionary.atoms(), batch.clone())?)
        })
    }
}

/// Runs the reductions of one iteration.
pub struct ReductionRunner<'a, T> {
    pub executor: Executor<'a>,
    pub pass: PassContext<'a, T>,
    /// The worker state for one shard that holds all signals. Only [`Executor::Local`] computes
    /// with this state.
    pub local_state: &'a mut WorkerState<T>,
}

impl<T: Real> ReductionRunner<'_, T> {
    /// Returns the total of `reduction` over all signals.
    pub fn run_reduction(&mut self, reduction: &ReductionRequest) -> Result<PartialSums> {
        self.pass.cancellation.check_cancelled()?;
        let root = self.local_state.part_range.clone();
        let Executor::Distributed(workers) = self.executor else {
            self.local_state.prepare_reduction(self.pass, reduction)?;
            return self.local_state.reduce_node(self.pass, reduction, root);
        };
        let mut nodes = Vec::new();
        for reply in workers.broadcast_request(WorkerRequest::Reduce(reduction.clone()))? {
            let WorkerReply::PartialSums(worker_nodes) = reply else {
                return Err(Error::WorkerReplyMismatch);
            };
            nodes.extend(worker_nodes);
        }
        let mut nodes = nodes.into_iter().peekable();
        PartialSums::reduce_node(root, T::PRECISION, &mut |requested| {
            Ok(nodes.next_if(|(node, _)| node == requested).map(|(_, sums)| sums))
        })
    }
}

/// Returns the codes of the rows in `batch`, which are assigned to the workers round-robin.
fn gather_codes<T: Real>(
    workers: &dyn WorkerTransport,
    atoms: MatrixRef<T>,
    batch: Range<usize>,
) -> Result<Codes<T>> {
    let request = WorkerRequest::Codes { atoms: serialize_atoms(atoms), batch: batch.clone() };
    let replies = workers.broadcast_request(request)?;
    let parse_reply = |reply| match reply {
        WorkerReply::Codes { support_sizes, supports, coefficients } => {
            let coefficients = coefficients.into_iter().map(T::from_f64).collect();
            Codes::from_parts(&support_sizes, supports, coefficients, atoms.row_count())
        }
        _ => Err(Error::WorkerReplyMismatch),
    };
    let worker_codes = replies.into_iter().map(parse_reply).collect::<Result<Vec<_>>>()?;
    let mut worker_codes: Vec<_> = worker_codes.iter().map(Codes::iter).collect();
    let mut codes = Codes::default();
    for row in batch {
        let worker_index = row % workers.sharding_plan().worker_count();
        codes.push_code(worker_codes[worker_index].next().ok_or(Error::WorkerReplyMismatch)?);
    }
    Ok(codes)
}

/// Calls `visit` with each block's first row index and residual norms. Each round trip returns one
/// block per worker.
pub fn gather_residual_norms<T: Real>(
    workers: &dyn WorkerTransport,
    atoms: MatrixRef<T>,
    visit: &mut dyn FnMut(usize, &[f64]) -> Result<()>,
) -> Result<()> {
    for block_index in 0..workers.sharding_plan().compute_max_block_count() {
        let request = WorkerRequest::Norms { atoms: serialize_atoms(atoms), block_index };
        for reply in workers.broadcast_request(request)? {
            let WorkerReply::Norms { first_row, norms } = reply else {
                return Err(Error::WorkerReplyMismatch);
            };
            visit(first_row, &norms)?;
        }
    }
    Ok(())
}
