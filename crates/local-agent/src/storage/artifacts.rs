use std::io::Write;
use std::path::PathBuf;

use output::{DirectoryWriter, FileWriter};
use signals::{Image, write_cells};

use super::{Destination, OutputKind};
use crate::{Error, Result};

/// The images, tables and text of a report, buffered in memory so that a failed run writes no file.
pub struct ReportArtifacts {
    marker_name: &'static str,
    artifacts: Vec<(String, ArtifactContents)>,
}

enum ArtifactContents {
    Image(Image),
    Table(Vec<Vec<String>>),
    Text(String),
}

impl ReportArtifacts {
    /// Creates an empty report. `marker_name` is the file name that identifies the directory of an
    /// earlier run. It must be unlikely to match a user's file: for example, `wrong-key.png`.
    pub fn new(marker_name: &'static str) -> Self {
        Self { marker_name, artifacts: Vec::new() }
    }

    pub(crate) fn add_image(&mut self, stem: &str, image: Image) {
        self.artifacts.push((format!("{stem}.png"), ArtifactContents::Image(image)));
    }

    #[cfg_attr(not(feature = "embedded"), allow(dead_code, reason = "only `paper` has tables"))]
    pub(crate) fn add_table(&mut self, stem: &str, rows: Vec<Vec<String>>) {
        self.artifacts.push((format!("{stem}.csv"), ArtifactContents::Table(rows)));
    }

    pub(crate) fn add_text(&mut self, name: &str, text: String) {
        self.artifacts.push((name.into(), ArtifactContents::Text(text)));
    }

    /// Writes all artifacts into the directory `output`, replacing the files of an earlier run.
    pub fn save_to_directory(&self, output: &Destination) -> Result<Vec<PathBuf>> {
        let kind = OutputKind::Report { marker_name: self.marker_name };
        output.write_directory(kind, |directory| self.write_files(directory))
    }

    /// Writes all artifacts, and returns their final paths, which exist once `directory` is
    /// committed.
    pub(crate) fn write_files(&self, directory: &DirectoryWriter<Error>) -> Result<Vec<PathBuf>> {
        let write_artifact = |(name, artifact): &(String, ArtifactContents)| {
            directory.write_file(name.as_ref(), |file| {
                artifact.write_contents(file).map(|()| file.path().into())
            })
        };
        self.artifacts.iter().map(write_artifact).collect()
    }
}

impl ArtifactContents {
    fn write_contents(&self, file: &mut FileWriter) -> Result<()> {
        match self {
            Self::Image(image) => Ok(image.write_file(file)?),
            Self::Table(rows) => Ok(write_cells(file, rows.iter().cloned())?),
            Self::Text(text) => {
                file.write_all(text.as_bytes()).map_err(Error::map_io_error(file.path()))
            }
        }
    }
}
