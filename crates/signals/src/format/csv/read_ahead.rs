//! Splits a table into records on a second thread, while the caller parses their cells. The two
//! stages take about the same time.

use std::ops::ControlFlow;
use std::sync::mpsc;
use std::thread;

use super::records::{CsvRecord, RecordReader};
use crate::{Error, Result};

/// The size of a record batch in bytes, chosen so that the consumer thread reads it from cache.
const BATCH_BYTES: usize = 1 << 16;

/// Calls `visit` with each record in order, until `visit` returns `ControlFlow::Break` or an error.
pub(super) fn visit_records(
    mut reader: RecordReader,
    mut visit: impl FnMut(&CsvRecord) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    thread::scope(|scope| {
        let (filled_sender, filled_batches) = mpsc::sync_channel(2);
        let (visited_sender, visited_batches) = mpsc::channel();
        let fill_batches = move || {
            loop {
                let mut batch = visited_batches.try_recv().unwrap_or_default();
                let has_more = fill_batch(&mut reader, &mut batch);
                // Send `batch` before propagating a read error, because its records may contain an
                // earlier error.
                if filled_sender.send(batch).is_err() || !has_more? {
                    return Ok(());
                }
            }
        };
        // Both stages block on the channels, which could deadlock a rayon pool of one thread.
        let splitter = thread::Builder::new().spawn_scoped(scope, fill_batches);
        let splitter =
            splitter.map_err(Error::map_io_error("the table reader's thread".as_ref()))?;
        for batch in filled_batches {
            for record in &batch {
                if visit(record)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            visited_sender.send(batch).ok();
        }
        let result = splitter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        result.map(ControlFlow::Continue)
    })
}

/// Refills `batch`, reusing its allocations. Returns `false` at the end of the file.
fn fill_batch(reader: &mut RecordReader, batch: &mut Vec<CsvRecord>) -> Result<bool> {
    let mut record_count = 0;
    let mut byte_count = 0;
    let has_more = loop {
        match reader.read_record() {
            Ok(Some(record)) => byte_count += record.cells.count_bytes() + size_of::<CsvRecord>(),
            end => break end.map(|_| false),
        }
        if record_count == batch.len() {
            batch.push(CsvRecord::default());
        }
        reader.swap_record(&mut batch[record_count]);
        record_count += 1;
        if byte_count >= BATCH_BYTES {
            break Ok(true);
        }
    };
    batch.truncate(record_count);
    has_more
}
