use std::fmt::{self, Debug};
use std::path::Path;

use shared::NEVER_CANCELLED;
use shared::linalg::{Matrix, MatrixRef, compute_dot_product};
use shared::pursuit::Code;
use signals::FeatureLayout;

use crate::Result;
use crate::crypto::Key;
use crate::model::Model;
use crate::storage::classifier::{ClassifierSecrets, read_classifier, write_classifier};
use crate::storage::container::{ContainerReader, write_to_memory};
use crate::storage::{Destination, FileKind};

/// The lower bound on the denominator of a score, so that scores approach 0 as the explained energy
/// approaches 0. A sample's energy in the kernel's feature space is 1.
const MIN_EXPLAINED_ENERGY: f64 = 0.01;

/// The classification of one sample.
#[derive(Clone, Debug, PartialEq)]
pub struct Prediction {
    /// The predicted class, as an index into [`Classifier::labels`].
    pub class_index: usize,
    /// The score of `class_index`, or 0 if no class has positive explained energy.
    pub confidence: f64,
    /// The (class index, score) pairs, by descending score; an omitted class scores 0. A score is
    /// the class's fraction of the explained energy. The scores sum to 1, or to less if under 1 %
    /// of the sample's energy is explained.
    pub scores: Vec<(usize, f64)>,
}

/// A dictionary with a class label per atom, and the projection that maps samples to signals.
pub struct Classifier {
    pub(super) model: Model,
    pub(crate) secrets: ClassifierSecrets,
}

impl Classifier {
    /// Reads a classifier file that was created with `key` or a device key derived from `key`.
    pub fn open(path: impl AsRef<Path>, key: &Key) -> Result<Self> {
        let (model, secrets) = read_classifier(ContainerReader::open(path.as_ref())?, key)?;
        Ok(Self { model: Model(model), secrets })
    }

    /// Like [`Self::open`], from the bytes of a classifier file.
    pub fn from_bytes(bytes: &[u8], key: &Key) -> Result<Self> {
        let (model, secrets) =
            read_classifier(ContainerReader::new(bytes, "the classifier")?, key)?;
        Ok(Self { model: Model(model), secrets })
    }

    /// Writes the classifier file to `output`. The file contains no key.
    pub fn save(&self, output: impl Into<Destination>) -> Result<()> {
        output.into().write_container(FileKind::Classifier, |sink| {
            write_classifier(&self.model.0, &self.secrets, sink)
        })
    }

    /// Returns the bytes that [`Self::save`] writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(write_to_memory(|sink| write_classifier(&self.model.0, &self.secrets, sink))?.0)
    }

    /// Returns the class labels in natural order: by name, then by any trailing number.
    pub fn labels(&self) -> &[String] {
        &self.secrets.labels
    }

    /// Returns the image shape or the table columns that a sample must have.
    pub fn features(&self) -> &FeatureLayout {
        &self.secrets.features
    }

    /// Returns the dictionary with which projected samples are encoded.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Returns each atom's index into [`Self::labels`].
    pub fn atom_classes(&self) -> &[usize] {
        &self.secrets.atom_classes
    }

    /// Projects `samples` to signals, which the server receives only in encrypted form.
    pub fn project_samples(&self, samples: MatrixRef<f64>) -> Result<Matrix<f64>> {
        Ok(self.secrets.projection.project_samples(samples, NEVER_CANCELLED)?.0)
    }

    /// Classifies a projected `row` from its `code` over the model's atoms.
    pub fn predict_class(&self, row: &[f64], code: Code<f64>) -> Prediction {
        self.score_classes(row, code, 1.0)
    }

    /// Like [`Self::predict_class`], with `row` and `code` both multiplied by `scale`.
    pub(super) fn score_classes(&self, row: &[f64], code: Code<f64>, scale: f64) -> Prediction {
        let atoms = self.model.atoms();
        let get_class = |atom| self.secrets.atom_classes[usize::from(atom)];
        let mut classes: Vec<_> = code.support.iter().copied().map(get_class).collect();
        classes.sort_unstable();
        classes.dedup();
        let mut residual = vec![0.0; row.len()];
        let compute_explained_energy = |class| {
            residual.copy_from_slice(row);
            for (atom, weight) in code.iter_entries().filter(|&(atom, _)| get_class(atom) == class)
            {
                let atom = atoms.row(atom.into());
                residual.iter_mut().zip(atom).for_each(|(r, value)| *r -= weight * value);
            }
            (class, compute_dot_product(row, row) - compute_dot_product(&residual, &residual))
        };
        let mut scores: Vec<_> = classes.into_iter().map(compute_explained_energy).collect();
        scores.sort_by(|a, b| b.1.total_cmp(&a.1));
        let class_index = scores.first().map_or(0, |&(class, _)| class);
        scores.retain(|&(_, energy)| energy > 0.0);
        let total: f64 = scores.iter().map(|(_, energy)| energy).sum();
        let denominator = total.max(MIN_EXPLAINED_ENERGY / (scale * scale));
        scores.iter_mut().for_each(|(_, energy)| *energy /= denominator);
        let confidence = scores.first().map_or(0.0, |&(_, score)| score);
        Prediction { class_index, confidence, scores }
    }
}

impl Debug for Classifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Classifier").field("id", &self.model.id()).finish_non_exhaustive()
    }
}
