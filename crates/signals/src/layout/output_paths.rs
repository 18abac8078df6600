//! Chooses a distinct, valid path in an output directory for each decoded input.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::InputLayout;
use crate::paths::{format_copy_name, normalize_file_name};

/// Assigns a unique relative path to each input. Paths are compared with [`normalize_file_name`].
#[derive(Default)]
pub struct OutputPathAllocator {
    entries: HashMap<String, AssignedPathState>,
}

struct AssignedPathState {
    is_directory: bool,
    /// The highest copy number assigned to a file with this name. The search for an unused copy
    /// number starts at this value.
    last_copy_number: usize,
}

impl OutputPathAllocator {
    /// Returns [`InputLayout::build_file_name`], with each component truncated to 255 bytes, and
    /// numbered as in `a (2).png` if an earlier input has that path.
    pub fn assign_path(&mut self, layout: &InputLayout) -> PathBuf {
        let file_name = layout.build_file_name();
        let component_count = file_name.iter().count();
        let mut path = PathBuf::new();
        for (index, component) in file_name.iter().enumerate() {
            let is_directory = index + 1 < component_count;
            path = self.assign_entry(&path, &component.to_string_lossy(), is_directory);
        }
        path
    }

    fn assign_entry(&mut self, parent: &Path, name: &str, is_directory: bool) -> PathBuf {
        let get_candidate = |copy_number| {
            let path = parent.join(format_copy_name(name, copy_number));
            (normalize_file_name(&path.to_string_lossy()), path)
        };
        let (first_key, _) = get_candidate(1);
        // The search for a directory starts at copy 1, so that all of its files get the same
        // directory.
        let first_entry = self.entries.get(&first_key).filter(|_| !is_directory);
        let mut copy_number = first_entry.map_or(1, |entry| entry.last_copy_number);
        let (key, path) = loop {
            let (key, path) = get_candidate(copy_number);
            if self.entries.get(&key).is_none_or(|entry| is_directory && entry.is_directory) {
                break (key, path);
            }
            copy_number += 1;
        };
        self.entries.entry(key).or_insert(AssignedPathState { is_directory, last_copy_number: 1 });
        self.entries.entry(first_key).and_modify(|entry| entry.last_copy_number = copy_number);
        path
    }
}
