//! Loads classification samples. Each sample is an image or a table row, with an optional label.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use shared::linalg::Matrix;

use super::labels::{LabelIndex, canonicalize_labels};
use crate::format::csv::{ColumnSchema, LabeledTable, SampleColumnConfig};
use crate::format::image::{Image, ThumbnailShape, read_image_shape};
use crate::format::{FileError, FileKind, detect_file_kind};
use crate::input::{list_files_recursively, read_matrix};
use crate::{Error, Result};

/// The method that extracts a sample's features. The variant order is part of the serialization
/// format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FeatureLayout {
    /// The features are the pixels of an image, resized to this `ThumbnailShape`.
    Pixels(ThumbnailShape),
    /// The features are the columns of a table.
    Columns {
        /// The number of feature columns.
        feature_count: usize,
        /// The names and positions of the feature columns.
        schema: ColumnSchema,
        /// The name or 1-based number of the label column, or `None` if the column has no name and
        /// the user did not specify a number.
        label_column: Option<String>,
    },
}

impl FeatureLayout {
    /// The number of features per sample.
    pub fn count_features(&self) -> usize {
        match self {
            Self::Pixels(thumbnail) => thumbnail.count_features(),
            Self::Columns { feature_count, .. } => *feature_count,
        }
    }
}

/// A set of classification samples with optional labels.
pub struct Dataset {
    /// The feature layout of `rows`.
    pub features: FeatureLayout,
    /// The feature matrix, with one row per sample.
    pub rows: Matrix<f64>,
    /// The label of each sample, or `None` for an unlabeled sample.
    pub labels: Vec<Option<String>>,
    /// The paths of the source files: one image file per row, or a single table file.
    pub files: Vec<PathBuf>,
    /// The paths of the directory entries that are hidden or are not images.
    pub skipped_paths: Vec<PathBuf>,
    /// The names of the table columns that are neither features nor labels.
    pub ignored_columns: Vec<String>,
}

impl Dataset {
    /// Creates a dataset from `rows` in memory, with one label per row.
    pub fn from_rows(rows: Matrix<f64>, labels: impl IntoIterator<Item = String>) -> Self {
        let features = FeatureLayout::Columns {
            feature_count: rows.column_count(),
            schema: ColumnSchema::None,
            label_column: None,
        };
        let labels = labels.into_iter().map(Some).collect();
        Self::new(features, rows, labels, Vec::new())
    }

    /// Loads a directory with one subdirectory of images per label, or a table with a label column.
    /// `label_column` is that column's name or 1-based number, or `None` to detect the column.
    pub fn load_training_set(path: &Path, label_column: Option<&str>) -> Result<Self> {
        Self::load_training_set_with_features(path, label_column, &[])
    }

    /// Loads a dataset as [`Self::load_training_set`] does. A non-empty `feature_names` selects the
    /// feature columns of a text table, by name or 1-based number.
    pub fn load_training_set_with_features(
        path: &Path,
        label_column: Option<&str>,
        feature_names: &[String],
    ) -> Result<Self> {
        if !feature_names.is_empty() && (path.is_dir() || !is_text_table(path)?) {
            return Err(Error::NotTextTable { name: path.display().to_string() });
        }
        if !path.is_dir() {
            return Self::load_training_table(path, label_column, feature_names);
        }
        let (files, skipped_paths) = find_image_files(path)?;
        let labels: Vec<_> = files.iter().map(|file| get_subdirectory_name(path, file)).collect();
        if let Some(index) = labels.iter().position(Option::is_none) {
            return Err(Error::from_file_error(&files[index], FileError::UnlabeledImage));
        }
        let shapes = collect_ordered_results(files.par_iter().map(|file| read_image_shape(file)))?;
        let thumbnail = ThumbnailShape::from_image_shapes(&shapes);
        Self::from_image_files(thumbnail, files, labels, skipped_paths)
    }

    /// Loads `paths` as one dataset of images for `FeatureLayout::Pixels`, or as one dataset per
    /// table for `FeatureLayout::Columns`. An image is labeled if its directory name is in
    /// `known_labels`.
    pub fn load_prediction_sets(
        paths: &[PathBuf],
        features: &FeatureLayout,
        known_labels: &[String],
    ) -> Result<Vec<Self>> {
        let (expected, schema, label_column) = match features {
            FeatureLayout::Pixels(thumbnail) => {
                return Ok(vec![Self::load_query_images(paths, *thumbnail, known_labels)?]);
            }
            FeatureLayout::Columns { feature_count, schema, label_column } => {
                (*feature_count, schema, label_column.as_deref())
            }
        };
        let trained_schema = Some((schema, expected));
        let config = SampleColumnConfig { label_column, requested_features: &[], trained_schema };
        let load_table = |path: &PathBuf| {
            let table = read_table(path, config)?;
            let actual = table.rows.column_count();
            if actual != expected {
                return Err(Error::from_file_error(
                    path,
                    FileError::FeatureCount { actual, expected },
                ));
            }
            Ok(Self::from_table(path, features.clone(), table, known_labels))
        };
        paths.iter().map(load_table).collect()
    }

    fn new(
        features: FeatureLayout,
        rows: Matrix<f64>,
        labels: Vec<Option<String>>,
        files: Vec<PathBuf>,
    ) -> Self {
        Self { features, rows, labels, files, skipped_paths: vec![], ignored_columns: vec![] }
    }

    fn load_query_images(
        paths: &[PathBuf],
        thumbnail: ThumbnailShape,
        known_labels: &[String],
    ) -> Result<Self> {
        let mut files = Vec::new();
        let mut labels = Vec::new();
        let mut skipped_paths = Vec::new();
        let label_index = LabelIndex::from_labels(known_labels.iter());
        // An exact match takes precedence, because directory names with the same normalized form
        // are separate classes in training.
        let find_label = |name: String| {
            let exact = known_labels.iter().find(|&label| *label == name).cloned();
            exact.or_else(|| label_index.find_label(&name).map(String::from))
        };
        for path in paths {
            let (image_paths, other_paths) = if path.is_dir() {
                find_image_files(path)?
            } else {
                (vec![path.clone()], Vec::new())
            };
            labels.extend(image_paths.iter().map(|file| {
                let parent = file.parent().and_then(Path::file_name);
                let parent = parent.map(|name| name.to_string_lossy().into_owned());
                get_subdirectory_name(path, file).into_iter().chain(parent).find_map(find_label)
            }));
            files.extend(image_paths);
            skipped_paths.extend(other_paths);
        }
        Self::from_image_files(thumbnail, files, labels, skipped_paths)
    }

    fn load_training_table(
        path: &Path,
        label_column: Option<&str>,
        requested_features: &[String],
    ) -> Result<Self> {
        if detect_file_kind(path)? == FileKind::Image {
            return Err(Error::from_file_error(path, FileError::SingleImage));
        }
        let config = SampleColumnConfig { label_column, requested_features, trained_schema: None };
        let table = read_table(path, config)?;
        if table.labels.is_none() {
            let unknown = label_column.map(|name| FileError::UnknownLabelColumn(name.into()));
            return Err(Error::from_file_error(path, unknown.unwrap_or(FileError::NoLabelColumn)));
        }
        let features = FeatureLayout::Columns {
            feature_count: table.rows.column_count(),
            schema: table.schema.clone(),
            label_column: table.label_name.as_deref().or(label_column).map(String::from),
        };
        Ok(Self::from_table(path, features, table, &[]))
    }

    fn from_table(
        path: &Path,
        features: FeatureLayout,
        table: LabeledTable,
        known_labels: &[String],
    ) -> Self {
        let LabeledTable { rows, labels, ignored_columns, .. } = table;
        let labels = match labels {
            Some(labels) => {
                canonicalize_labels(labels, known_labels).into_iter().map(Some).collect()
            }
            None => vec![None; rows.row_count()],
        };
        Self { ignored_columns, ..Self::new(features, rows, labels, vec![path.into()]) }
    }

    fn from_image_files(
        thumbnail: ThumbnailShape,
        files: Vec<PathBuf>,
        labels: Vec<Option<String>>,
        skipped_paths: Vec<PathBuf>,
    ) -> Result<Self> {
        let mut rows = Matrix::zeros(files.len(), thumbnail.count_features());
        let pairs = rows.values_mut().par_chunks_mut(thumbnail.count_features()).zip(&files);
        collect_ordered_results(pairs.map(|(row, file)| {
            Image::open(file).map(|image| thumbnail.extract_features(image, row))
        }))?;
        let features = FeatureLayout::Pixels(thumbnail);
        Ok(Self { skipped_paths, ..Self::new(features, rows, labels, files) })
    }
}

/// Collects `results`, and returns the error with the lowest index if there are errors.
fn collect_ordered_results<T: Send>(
    results: impl ParallelIterator<Item = Result<T>>,
) -> Result<Vec<T>> {
    results.collect::<Vec<_>>().into_iter().collect()
}

/// Returns the image paths and the skipped paths under `directory`, searched recursively.
fn find_image_files(directory: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let (files, mut skipped_paths) = list_files_recursively(directory)?;
    let kinds = collect_ordered_results(files.par_iter().map(|file| detect_file_kind(file)))?;
    let mut image_paths = Vec::new();
    for (file, kind) in files.into_iter().zip(kinds) {
        if kind == FileKind::Image { &mut image_paths } else { &mut skipped_paths }.push(file);
    }
    if image_paths.is_empty() {
        return Err(Error::from_file_error(directory, FileError::NoImages));
    }
    Ok((image_paths, skipped_paths))
}

/// Returns the name of the immediate subdirectory of `directory` that contains `file`, or `None` if
/// `file` is not in a subdirectory.
fn get_subdirectory_name(directory: &Path, file: &Path) -> Option<String> {
    let name = file.strip_prefix(directory).ok()?.parent()?.iter().next()?;
    Some(name.to_string_lossy().into_owned())
}

fn is_text_table(path: &Path) -> Result<bool> {
    Ok(matches!(detect_file_kind(path)?, FileKind::Table | FileKind::Other))
}

fn read_table(path: &Path, config: SampleColumnConfig) -> Result<LabeledTable> {
    if is_text_table(path)? {
        return config.read_table(path);
    }
    let mut matrix = read_matrix(path)?.0;
    if config.trained_schema.is_some_and(|(_, count)| count == matrix.row_count())
        && matrix.column_count() == 1
    {
        matrix = matrix.view().to_transposed(); // A vector is one sample.
    }
    let column_count = matrix.column_count();
    let has_label = column_count > 1 && config.has_extra_column(column_count);
    let mut labels = None;
    if let Some(index) = config.parse_label_column_index(column_count).filter(|_| has_label) {
        labels = Some(matrix.iter_rows().map(|row| row[index].to_string()).collect());
        let get_feature = |row, column| matrix.row(row)[column + usize::from(column >= index)];
        matrix = Matrix::from_fn(matrix.row_count(), column_count - 1, get_feature);
    }
    let schema = ColumnSchema::None;
    Ok(LabeledTable { rows: matrix, labels, label_name: None, schema, ignored_columns: Vec::new() })
}
