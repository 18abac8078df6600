use std::path::PathBuf;

use local_agent::signals::SignalTransform;
use local_agent::{Codes, Destination, EncodeOptions, Input, LearnOptions, Real, Settings};
use numpy::{PyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::{Map, json};
use shared::learn::sample_directions;
use shared::with_precision;

use crate::arrays::{
    AnyArray, borrow_matrix, convert_codes_to_csr, convert_input_to_array, convert_matrix_to_array,
    create_schema, get_precision,
};
use crate::context::CallContext;
use crate::errors::convert_to_exception;

/// A decrypted model, which contains secrets and therefore does not support pickling.
#[pyclass(frozen, module = "sparseveil._native")]
pub struct Model(pub local_agent::Model);

#[pymethods]
impl Model {
    #[staticmethod]
    fn from_bytes(py: Python, context: &CallContext, bytes: &[u8]) -> PyResult<Self> {
        let open_model = || local_agent::Model::from_bytes(bytes, &context.load_key()?);
        context.run_task(py, |_| open_model().map(Self))
    }

    /// Learns a model. `allow_fewer_atoms` limits the atom count to the number of distinct
    /// directions in `signals`.
    #[staticmethod]
    fn from_signals(
        py: Python,
        context: &CallContext,
        signals: AnyArray,
        settings_json: &str,
        initial_atoms: Option<PyReadonlyArray2<f64>>,
        allow_fewer_atoms: bool,
        column_names: Option<Vec<String>>,
    ) -> PyResult<Self> {
        let mut settings = parse_settings(settings_json)?;
        let initial_atoms = initial_atoms.as_ref().map(borrow_matrix).transpose()?;
        let initial_atoms = initial_atoms.map(|atoms| atoms.cast());
        with_precision!(get_precision(&signals), T => {
            let array = signals.extract()?;
            let signals = borrow_matrix::<T>(&array)?;
            context.run_task(py, |session| {
                if allow_fewer_atoms {
                    let cancellation = &|| session.observer().is_cancelled();
                    let directions = sample_directions(&signals, settings.atoms, 0, cancellation)?;
                    settings.atoms = directions.row_count().max(1);
                }
                let inputs = [Input::from_rows(signals)];
                let options = LearnOptions { settings, initial_atoms, ..Default::default() };
                let model = session.get_agent()?.learn(&context.load_key()?, &inputs, &options)?;
                Ok(Self(model.with_schema(create_schema(column_names))))
            })
        })
    }

    /// Returns the model after one pass of online learning over `signals`.
    fn adapt_atoms(&self, py: Python, context: &CallContext, signals: AnyArray) -> PyResult<Self> {
        with_precision!(get_precision(&signals), T => {
            let array = signals.extract()?;
            let signals = borrow_matrix::<T>(&array)?;
            context.run_task(py, |session| {
                session.get_agent()?.adapt_model(&self.0, signals).map(Self)
            })
        })
    }

    /// Returns the sparse codes of `signals` as the arrays of a CSR matrix, and the atom count.
    /// `pursuit_json` is `[algorithm, sparsity, rms, alpha]`.
    fn compute_codes<'py>(
        &self,
        py: Python<'py>,
        context: &CallContext,
        signals: AnyArray,
        pursuit_json: &str,
    ) -> PyResult<([AnyArray<'py>; 3], usize)> {
        let (algorithm, sparsity, rms, alpha) = parse_json(pursuit_json)?;
        let options = EncodeOptions { algorithm, sparsity, rms, alpha, ..Default::default() };
        with_precision!(get_precision(&signals), T => {
            let array = signals.extract()?;
            let inputs = [Input::from_rows(borrow_matrix::<T>(&array)?)];
            let blocks: Vec<_> = context.run_task(py, |session| {
                let agent = session.get_agent()?;
                let blocks = agent.compute_code_blocks::<T>(&self.0, &inputs, &options)?;
                Ok(blocks.into_par_iter().flatten().map(sort_by_atom_index).collect())
            })?;
            Ok((convert_codes_to_csr(py, &blocks)?, self.0.public().atoms().row_count()))
        })
    }

    fn decode_bytes<'py>(
        &self,
        py: Python<'py>,
        context: &CallContext,
        bytes: &[u8],
    ) -> PyResult<Vec<AnyArray<'py>>> {
        let inputs = context.run_task(py, |session| {
            self.0.decode_bytes_cancellable(bytes, &|| session.observer().is_cancelled())
        })?;
        inputs.iter().map(|input| convert_input_to_array(py, input)).collect()
    }

    fn decrypt_atoms<'py>(
        &self,
        py: Python<'py>,
        context: &CallContext,
    ) -> PyResult<AnyArray<'py>> {
        let atoms = context.run_task(py, |session| {
            self.0.atoms_cancellable(&|| session.observer().is_cancelled())
        })?;
        with_precision!(self.0.precision(), T => convert_matrix_to_array(py, atoms.cast::<T>().view()))
    }

    /// Returns the RMS error after each iteration, in the input's units.
    fn get_error_history<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f64>> {
        let history = self.0.training().into_iter().flat_map(|training| &training.history);
        PyArray1::from_iter(py, history.map(|stats| stats.rms * self.0.sample_scale()))
    }

    fn get_settings_json(&self) -> String {
        json!(Settings { alpha: self.0.alpha(), ..*self.0.settings() }).to_string()
    }

    fn get_column_names(&self) -> &[String] {
        self.0.schema().get_names()
    }

    fn accepts_rows(&self) -> bool {
        matches!(self.0.transform(), SignalTransform::Rows { .. })
    }

    fn describe_input(&self) -> String {
        self.0.transform().to_string()
    }

    fn to_bytes(&self) -> PyResult<Vec<u8>> {
        self.0.to_bytes().map_err(convert_to_exception)
    }

    fn save_file(&self, py: Python, path: PathBuf, force: bool) -> PyResult<()> {
        py.detach(|| self.0.save(Destination::from(path).force(force)))
            .map_err(convert_to_exception)
    }
}

/// Sorts each code by atom index, as canonical CSR requires. SciPy would sort on a single thread.
fn sort_by_atom_index<T: Real>(codes: Codes<T>) -> Codes<T> {
    let mut sorted = Codes::with_capacity(codes.len(), codes.supports().len());
    let mut entries = Vec::new();
    for code in codes.iter() {
        entries.extend(code.iter_entries());
        entries.sort_unstable_by_key(|&(atom_index, _)| atom_index);
        sorted.push(entries.drain(..));
    }
    sorted
}

/// Returns the default settings, overridden by the fields of the object `json`.
fn parse_settings(json: &str) -> PyResult<Settings> {
    let mut settings = json!(Settings::default());
    parse_json::<Map<_, _>>(json)?.into_iter().for_each(|(name, value)| settings[name] = value);
    parse_json(&settings.to_string())
}

fn parse_json<V: DeserializeOwned>(json: &str) -> PyResult<V> {
    serde_json::from_str(json).map_err(|error| PyValueError::new_err(error.to_string()))
}
