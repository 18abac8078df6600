//! Atomic, durable output files and directories, used by both the agent and the server.
//!
//! An output is written to a temporary file, synced, and then renamed to its path, so a partial
//! output is never visible. Only its owner can read it. The caller's `check_existing` function
//! decides which existing files may be replaced; it runs before writing and again at the commit.
//!
//! ```
//! use std::io::Write;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("greeting.txt");
//! let never_replace = |_: &std::path::Path| Err("the file exists".into());
//! output::write_file(&path, never_replace, |file| {
//!     Ok::<_, Box<dyn std::error::Error>>(file.write_all(b"hello")?)
//! })?;
//! assert_eq!(std::fs::read(&path)?, b"hello");
//! # Ok(())
//! # }
//! ```

mod directory;
mod durability;
mod error;
mod file;
mod signals;
mod temporary;
mod write_behind;
mod writer;

pub use directory::{DirectoryWriter, check_directory_writable, write_directory};
pub use durability::{create_private_directory, sync_directory};
pub use error::Error;
pub use file::{check_file_writable, write_file};
pub use signals::{exit_process, install_termination_handler};
pub use writer::FileWriter;
