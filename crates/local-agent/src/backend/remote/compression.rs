//! Compression trials on a server.

use shared::codec::{Codebook, TrialConfig, TrialResult};

use crate::client::Client;
use crate::client::compress::CompressStream;
use crate::crypto::{QuantizedCiphertext, create_secure_rng};
use crate::error::{ReplyError, Result};
use crate::storage::PublicModel;

/// The maximum number of signals that the agent re-encodes locally to verify the server's codes.
const VERIFIED_SIGNAL_COUNT: usize = 128;

/// A session that runs and verifies compression trials with one model.
pub struct CompressSession<'a> {
    client: &'a Client,
    pub codebook: Codebook,
    /// The `Compress` stream. Its results are unverified until they pass [`Self::verify_trial`].
    pub stream: CompressStream<'a>,
}

impl<'a> CompressSession<'a> {
    pub fn new(client: &'a Client, model: &PublicModel) -> Result<Self> {
        let stream = CompressStream::new(client, model.atoms().to_quantized_atoms(), &model.prior);
        Ok(Self { client, codebook: model.build_codebook()?, stream })
    }

    /// Verifies the squared error in `result`, and the codes in `result` on a secret sample of
    /// `signals`.
    pub fn verify_trial(
        &self,
        signals: &QuantizedCiphertext,
        trial: TrialConfig,
        result: &TrialResult,
    ) -> Result<()> {
        let sample_size = trial.signal_count.min(VERIFIED_SIGNAL_COUNT);
        let mut rng = create_secure_rng()?;
        let indices =
            rand::seq::index::sample(&mut rng, trial.signal_count, sample_size).into_vec();
        let verified =
            self.codebook.verify_trial_result(signals, trial, result, &indices, self.client);
        verified.map_err(|error| match error {
            shared::Error::Cancelled => error.into(),
            _ => ReplyError::Malformed(error).into(),
        })
    }
}
