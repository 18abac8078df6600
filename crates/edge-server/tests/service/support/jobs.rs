use bytes::Bytes;
use shared::learn::{self, Executor, Method, Settings, TrainingConfig};
use shared::linalg::{Matrix, Real};
use shared::protocol::v1::{self, upload_request};
use shared::protocol::{self, JobSpec};

use super::generate_random_matrix;

#[derive(Default, PartialEq)]
pub struct JobResult {
    pub summary: v1::ResultSummary,
    pub atoms: Vec<u8>,
    pub residual_norms: Vec<u8>,
}

/// A test fixture with the id, spec and upload rows of a training job.
#[derive(Clone)]
pub struct TestJob {
    pub id: String,
    pub spec: JobSpec,
    pub rows: Bytes,
    pub upload_name: Bytes,
}

pub const SEALED_METADATA: &[u8] = b"sealed metadata";

impl TestJob {
    pub fn create_training_settings() -> Settings {
        Settings { atoms: 24, sparsity: 3, iterations: 4, ..Settings::default() }
    }

    /// Creates a job with `signal_count` random signals of length 16. `job_number` determines the
    /// job id and the random seed.
    pub fn new<T: Real>(job_number: u64, signal_count: usize, settings: Settings) -> Self {
        let config = TrainingConfig::new(settings).unwrap();
        Self {
            id: format!("{job_number:032x}"),
            spec: JobSpec::new(T::PRECISION, 16, signal_count as u64, config, false, false)
                .unwrap(),
            rows: protocol::encode_values(
                generate_random_matrix::<T>(signal_count, 16, job_number).into_values(),
            ),
            upload_name: Bytes::new(),
        }
    }

    pub fn new_small(job_number: u64) -> Self {
        Self::new::<f32>(job_number, 600, Self::create_training_settings())
    }

    /// Creates a job with `MAX_ITERATIONS` iterations, which does not finish during a test.
    pub fn new_long_running(job_number: u64) -> Self {
        let iterations = protocol::MAX_ITERATIONS;
        let settings =
            Settings { iterations, method: Method::Mod, ..Self::create_training_settings() };
        Self::new::<f32>(job_number, 8000, settings)
    }

    pub fn with_spec(mut self, modify: impl FnOnce(&mut v1::JobSpec)) -> Self {
        let mut spec = self.spec.into();
        modify(&mut spec);
        self.spec = spec.try_into().unwrap();
        self
    }

    pub fn to_job_ref(&self) -> v1::JobRef {
        v1::JobRef { id: self.id.clone() }
    }

    pub fn build_resume_part(&self, first_row: u64) -> upload_request::Part {
        upload_request::Part::Resume(v1::UploadResume { id: self.id.clone(), first_row })
    }

    pub fn build_rows_part(&self, start_row: u64, end_row: u64) -> upload_request::Part {
        let row_bytes = self.spec.compute_row_bytes();
        upload_request::Part::Rows(
            self.rows.slice(start_row as usize * row_bytes..end_row as usize * row_bytes),
        )
    }

    pub fn build_commit_part(&self) -> upload_request::Part {
        upload_request::Part::Commit(v1::UploadCommit {
            rows: self.spec.count_upload_rows(),
            hash: blake3::hash(&self.rows).as_bytes().to_vec().into(),
            sealed_note: SEALED_METADATA.into(),
        })
    }

    pub fn build_upload_parts(&self, first_row: u64) -> Vec<upload_request::Part> {
        let row_count = self.spec.count_upload_rows();
        let mut parts = vec![self.build_resume_part(first_row)];
        for row in (first_row..row_count).step_by(500) {
            parts.push(self.build_rows_part(row, row_count.min(row + 500)));
        }
        parts.push(self.build_commit_part());
        parts
    }

    /// Computes the expected job result by calling the solver without a server.
    pub fn compute_expected_result(&self) -> JobResult {
        shared::with_precision!(self.spec.precision(), T => self.train_in_process::<T>())
    }

    fn train_in_process<T: Real>(&self) -> JobResult {
        let mut initial_atoms = protocol::decode_values::<T>(&self.rows).unwrap().into_owned();
        let signals =
            Matrix::new(initial_atoms.split_off(self.spec.count_initial_atoms() as usize * 16), 16)
                .unwrap();
        let initial_atoms = Matrix::new(initial_atoms, 16).unwrap();
        let initial_atoms = self.spec.has_initial_atoms().then(|| initial_atoms.view());
        let trainer =
            learn::train_dictionary(self.spec.training_config(), &signals, initial_atoms).unwrap();
        let mut norms = Vec::new();
        let mut collect_norms = |_, chunk: &[f64]| {
            norms.extend(chunk.iter().map(|&norm| T::from_f64(norm)));
            Ok(())
        };
        trainer
            .compute_residual_norms(Executor::Local, &signals, &|| false, &mut collect_norms)
            .unwrap();
        JobResult {
            summary: v1::ResultSummary {
                spec: Some(self.spec.into()),
                history: trainer.history().iter().map(|&iteration| iteration.into()).collect(),
                converged: trainer.history().len() < self.spec.training_config().iterations,
                sealed_note: SEALED_METADATA.into(),
                prior: Bytes::new(),
            },
            atoms: bytemuck::cast_slice(trainer.atoms().values()).to_vec(),
            residual_norms: protocol::encode_values(norms).to_vec(),
        }
    }
}
