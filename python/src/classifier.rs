use std::path::PathBuf;

use local_agent::signals::{Dataset, FeatureLayout};
use local_agent::{ClassifierOptions, Destination, Matrix};
use numpy::PyReadonlyArray2;
use pyo3::prelude::*;

use crate::arrays::{AnyArray, borrow_matrix, convert_matrix_to_array, create_schema};
use crate::context::CallContext;
use crate::errors::convert_to_exception;

/// A decrypted classifier, which contains secrets and therefore does not support pickling.
#[pyclass(frozen, module = "sparseveil._native")]
pub struct Classifier(local_agent::Classifier);

#[pymethods]
impl Classifier {
    #[staticmethod]
    fn from_bytes(py: Python, context: &CallContext, bytes: &[u8]) -> PyResult<Self> {
        context.run_task(py, |_| {
            local_agent::Classifier::from_bytes(bytes, &context.load_key()?).map(Self)
        })
    }

    /// Trains a classifier on `samples` and `labels`. `options` is
    /// `(max_atoms_per_class, sparsity, iteration_count)`, where `None` selects the default.
    #[staticmethod]
    fn from_samples(
        py: Python,
        context: &CallContext,
        samples: PyReadonlyArray2<f64>,
        labels: Vec<String>,
        column_names: Option<Vec<String>>,
        options: (Option<usize>, Option<usize>, Option<usize>),
    ) -> PyResult<Self> {
        let (max_atoms_per_class, sparsity, iteration_count) = options;
        let samples = borrow_matrix(&samples)?;
        let defaults = ClassifierOptions::default();
        let options = ClassifierOptions {
            max_atoms_per_class: max_atoms_per_class.unwrap_or(defaults.max_atoms_per_class),
            sparsity: sparsity.unwrap_or(defaults.sparsity),
            iteration_count: iteration_count.unwrap_or(defaults.iteration_count),
        };
        context.run_task(py, |session| {
            let mut dataset = Dataset::from_rows(samples.cast(), labels);
            if let FeatureLayout::Columns { schema, .. } = &mut dataset.features {
                *schema = create_schema(column_names);
            }
            session
                .get_agent()?
                .train_classifier(&context.load_key()?, &dataset, &options)
                .map(Self)
        })
    }

    /// Returns the class scores, with one row per sample and one column per label.
    fn compute_scores<'py>(
        &self,
        py: Python<'py>,
        context: &CallContext,
        samples: PyReadonlyArray2<f64>,
    ) -> PyResult<AnyArray<'py>> {
        let samples = borrow_matrix(&samples)?;
        let predictions =
            context.run_task(py, |session| session.get_agent()?.classify(&self.0, samples))?;
        let mut scores = Matrix::zeros(predictions.len(), self.0.labels().len());
        for (row, prediction) in scores.iter_rows_mut().zip(predictions) {
            // The unexplained fraction is distributed uniformly, so that the row sums to 1.
            let unexplained = 1.0 - prediction.scores.iter().map(|(_, score)| score).sum::<f64>();
            row.fill(unexplained.max(0.0) / row.len() as f64);
            prediction.scores.into_iter().for_each(|(class, score)| row[class] += score);
        }
        convert_matrix_to_array(py, scores.view())
    }

    fn get_labels(&self) -> &[String] {
        self.0.labels()
    }

    fn get_column_names(&self) -> &[String] {
        match self.0.features() {
            FeatureLayout::Columns { schema, .. } => schema.get_names(),
            FeatureLayout::Pixels(_) => &[],
        }
    }

    fn get_feature_count(&self) -> usize {
        self.0.features().count_features()
    }

    fn to_bytes(&self) -> PyResult<Vec<u8>> {
        self.0.to_bytes().map_err(convert_to_exception)
    }

    fn save_file(&self, py: Python, path: PathBuf, force: bool) -> PyResult<()> {
        py.detach(|| self.0.save(Destination::from(path).force(force)))
            .map_err(convert_to_exception)
    }
}
