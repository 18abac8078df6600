//! The SQLite table of jobs, which is read only at startup and then mirrors the in-memory state.

use std::error::Error as StdError;
use std::path::Path;

use parking_lot::Mutex;
use prost::Message;
use rusqlite::{Connection, Params, Row, params};
use shared::protocol::v1;

use super::{JobProgress, JobRecord, JobState};
use crate::error::{Result, ServiceError};

const SCHEMA_VERSION: u32 = 1;
/// The SQLite connection settings. Exclusive locking avoids the WAL index file, so the database
/// opens on a full disk. On macOS only `fullfsync` flushes the drive cache, also for WAL
/// checkpoints.
const PRAGMAS: &str = "
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA fullfsync = ON;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;";
const SCHEMA: &str = "
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY,
        tenant TEXT NOT NULL,
        id TEXT NOT NULL,
        spec BLOB NOT NULL,
        upload_name BLOB NOT NULL,
        created_at INTEGER NOT NULL,
        state TEXT NOT NULL,
        committed INTEGER NOT NULL,
        iterations INTEGER NOT NULL,
        rms REAL NOT NULL,
        failure TEXT NOT NULL,
        expires_at INTEGER NOT NULL,
        UNIQUE (tenant, id)
    ) STRICT;";

type BoxError = Box<dyn StdError + Send + Sync>;

#[derive(Debug, thiserror::Error)]
enum DatabaseError {
    #[error("the schema version is {0}, expected {SCHEMA_VERSION}; upgrade edge-server")]
    UnsupportedVersion(u32),
    #[error("a job record is corrupted: {0}")]
    CorruptedRecord(BoxError),
}

pub struct JobDatabase(Option<Mutex<Connection>>);

impl JobDatabase {
    /// Creates a database that discards all writes.
    pub fn new_disabled() -> Self {
        Self(None)
    }

    pub fn open(path: &Path) -> Result<Self, BoxError> {
        let database = Connection::open(path)?;
        database.execute_batch(PRAGMAS)?;
        match database.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => database.execute_batch(&format!(
                "BEGIN; {SCHEMA} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;"
            ))?,
            SCHEMA_VERSION => {}
            version => return Err(DatabaseError::UnsupportedVersion(version).into()),
        }
        Ok(Self(Some(Mutex::new(database))))
    }

    /// Returns all jobs, oldest first.
    pub fn load_jobs(&self) -> Result<Vec<(JobRecord, JobProgress)>> {
        let Some(database) = &self.0 else { return Ok(Vec::new()) };
        let database = database.lock();
        let mut query = database.prepare("SELECT * FROM jobs ORDER BY number")?;
        let jobs: Result<_, _> = query.query_and_then([], parse_job_row)?.collect();
        jobs.map_err(|cause| {
            ServiceError::from_storage_error(DatabaseError::CorruptedRecord(cause))
        })
    }

    pub fn save_job(&self, record: &JobRecord, progress: &JobProgress) -> Result<()> {
        self.execute_statement(
            "REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                record.sequence_number,
                record.tenant.as_str(),
                record.id.to_string(),
                v1::JobSpec::from(record.spec).encode_to_vec(),
                record.upload_name,
                record.created_at,
                progress.state.as_str_name(),
                progress.is_committed,
                progress.iteration_count,
                progress.rms,
                progress.failure_message,
                progress.expires_at.unwrap_or_default(),
            ],
        )
    }

    pub fn delete_job(&self, sequence_number: i64) -> Result<()> {
        self.execute_statement("DELETE FROM jobs WHERE number = ?", [sequence_number])
    }

    fn execute_statement(&self, statement: &str, values: impl Params) -> Result<()> {
        if let Some(database) = &self.0 {
            database.lock().execute(statement, values)?;
        }
        Ok(())
    }
}

fn parse_job_row(row: &Row<'_>) -> Result<(JobRecord, JobProgress), BoxError> {
    let record = JobRecord {
        sequence_number: row.get("number")?,
        tenant: row.get_ref("tenant")?.as_str()?.parse()?,
        id: row.get_ref("id")?.as_str()?.parse()?,
        spec: v1::JobSpec::decode(row.get_ref("spec")?.as_blob()?)?.try_into()?,
        upload_name: row.get("upload_name")?,
        created_at: row.get("created_at")?,
    };
    let progress = JobProgress {
        state: JobState::from_str_name(row.get_ref("state")?.as_str()?).ok_or("unknown state")?,
        is_committed: row.get("committed")?,
        uploaded_row_count: 0,
        iteration_count: row.get("iterations")?,
        rms: row.get("rms")?,
        failure_message: row.get("failure")?,
        expires_at: Some(row.get("expires_at")?).filter(|&time| time != 0),
    };
    Ok((record, progress))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn database_enables_full_fsync() {
        let directory = tempfile::tempdir().unwrap();
        let database = JobDatabase::open(&directory.path().join("jobs.sqlite")).unwrap();
        let database = database.0.unwrap().into_inner();
        for (pragma, expected) in [("fullfsync", 1), ("synchronous", 2)] {
            let value: i32 = database.pragma_query_value(None, pragma, |row| row.get(0)).unwrap();
            assert_eq!(value, expected, "{pragma}");
        }
    }
}
