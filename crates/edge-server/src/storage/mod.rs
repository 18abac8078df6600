//! Persistent job state: a record in SQLite, and files for the rows, checkpoint and result.

mod database;
pub mod files;
mod record;
mod row_reader;
mod store;

pub use files::{JobFileKind, ResultLayout};
pub use record::{JobId, JobProgress, JobRecord, JobState};
pub use row_reader::RowFileReader;
pub use store::JobStore;
