use std::collections::BTreeMap;

use rayon::prelude::*;
use shared::learn::Settings;
use shared::linalg::{Matrix, MatrixRef, find_max_magnitude};
use shared::protocol::MAX_ATOMS;
use signals::{Dataset, Input, KernelProjection};

use super::local_learning::{MAX_LOCAL_ROWS, learn_atoms};
use super::{Classifier, MAX_PROJECTED_ROWS};
use crate::client::Client;
use crate::crypto::Key;
use crate::error::{Error, InputError, Result};
use crate::learning::{LearnOptions, learn_model};
use crate::model::Model;
use crate::storage::classifier::ClassifierSecrets;

/// The options of [`Agent::train_classifier`](crate::Agent::train_classifier).
#[derive(Clone, Copy, Debug)]
pub struct ClassifierOptions {
    /// The maximum number of atoms per class. Atoms are learned for a class with more samples than
    /// this limit; otherwise the samples are used as atoms.
    pub max_atoms_per_class: usize,
    /// The maximum number of atoms per sample.
    pub sparsity: usize,
    /// The number of K-SVD iterations for each class whose atoms are learned.
    pub iteration_count: usize,
}

impl Default for ClassifierOptions {
    fn default() -> Self {
        Self { max_atoms_per_class: 128, sparsity: 10, iteration_count: 10 }
    }
}

pub fn train_classifier(
    client: &Client,
    key: &Key,
    dataset: &Dataset,
    options: &ClassifierOptions,
) -> Result<Classifier> {
    if options.max_atoms_per_class == 0 {
        return Err(Error::from_invalid_parameter("atoms per class", 0, "at least 1"));
    }
    let (labels, classes) = group_rows_by_class(dataset)?;
    let rows = dataset.rows.view();
    let features = dataset.features.clone();
    let projection = KernelProjection::fit_samples(&features, rows, &classes, client)?;
    let max_atoms = options.max_atoms_per_class.min(MAX_ATOMS / classes.len());
    let iterations = options.iteration_count;
    let project_class = |row_indices: &[usize]| {
        let samples = rows.select_rows(row_indices.iter().copied().take(MAX_PROJECTED_ROWS));
        projection.project_samples(samples.view(), client).map(|(signals, _)| signals)
    };
    let learn_from_atoms = |signals: MatrixRef<f64>, initial_atoms, sparsity, iterations| {
        let settings = Settings { sparsity, iterations, ..Default::default() };
        let options =
            LearnOptions { settings, initial_atoms: Some(initial_atoms), ..Default::default() };
        learn_model(client, key, &[Input::from_rows(signals)], &options, |model| Ok(Model(model)))
    };
    let learn_if_small = |row_indices: &Vec<usize>| {
        if row_indices.len() > MAX_LOCAL_ROWS.max(max_atoms) && iterations > 0 {
            return Ok(None);
        }
        learn_atoms(project_class(row_indices)?.view(), max_atoms, iterations, client).map(Some)
    };
    let local_atoms = classes.par_iter().map(learn_if_small).collect::<Result<Vec<_>>>()?;
    let mut values = Vec::new();
    let mut class_indices = Vec::new();
    for (class, atoms) in local_atoms.into_iter().enumerate() {
        let atoms = match atoms {
            Some(atoms) => atoms,
            None => {
                let signals = project_class(&classes[class])?;
                let initial_atoms = signals.view().slice_rows(0..max_atoms).cast();
                // Sparsity 1 keeps the atoms close to samples, as in the locally learned classes.
                learn_from_atoms(signals.view(), initial_atoms, 1, iterations)?.atoms().cast()
            }
        };
        class_indices.extend(std::iter::repeat_n(class, atoms.row_count()));
        values.extend(atoms.into_values());
    }

    // The atoms are sorted by hash, so that their order does not reveal their classes to the
    // server.
    let atoms = Matrix::new(values, projection.get_signal_length())?;
    let mut order: Vec<_> = (0..atoms.row_count()).collect();
    order.sort_by_cached_key(|&atom| hash_row(atoms.row(atom)));
    let atom_classes = order.iter().map(|&atom| class_indices[atom]).collect();
    let sorted_atoms = atoms.view().select_rows(order);
    let model = learn_from_atoms(atoms.view(), sorted_atoms, options.sparsity, 0)?;
    let secrets = ClassifierSecrets { features, projection, labels, atom_classes };
    Ok(Classifier { model, secrets })
}

/// Returns the sorted labels, and the indices of each label's distinct rows. Rows are sorted by
/// hash, so any prefix is a uniform sample, and the result does not depend on the input's order.
fn group_rows_by_class(dataset: &Dataset) -> Result<(Vec<String>, Vec<Vec<usize>>)> {
    let Dataset { rows, labels, features, .. } = dataset;
    for (name, actual, expected) in [
        ("label count", labels.len(), rows.row_count()),
        ("labeled sample count", labels.iter().flatten().count(), rows.row_count()),
        ("feature count", rows.column_count(), features.count_features()),
    ] {
        if actual != expected {
            return Err(shared::Error::SizeMismatch { name, actual, expected }.into());
        }
    }
    find_max_magnitude(rows.view())?;
    let mut classes = BTreeMap::<_, BTreeMap<_, usize>>::new();
    for (row, label) in labels.iter().flatten().enumerate() {
        let stem = label.trim_end_matches(|last: char| last.is_ascii_digit());
        let class = classes.entry((stem, label.len(), label)).or_default();
        class.insert(hash_row(rows.row(row)), row);
    }
    if !(2..=MAX_ATOMS).contains(&classes.len()) {
        let class_count = classes.len();
        return Err(InputError::ClassCount { class_count, max_count: MAX_ATOMS }.into());
    }
    let flatten = |((.., label), rows): ((_, _, &String), BTreeMap<_, _>)| {
        (label.clone(), rows.into_values().collect())
    };
    Ok(classes.into_iter().map(flatten).unzip())
}

fn hash_row(row: &[f64]) -> [u8; 32] {
    blake3::hash(bytemuck::cast_slice(row)).into()
}
