//! Syncs a file in the background while it is written, which reduces the latency of the final sync.
//! This reduces the run time of `decode` with a 256 MB output array by about a sixth.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::thread::{self, JoinHandle};

/// The number of unsynced bytes at which a background sync starts.
const MIN_UNSYNCED_BYTES: usize = 4 << 20;

pub(crate) struct WriteBehindFile {
    file: File,
    unsynced_bytes: usize,
    pending_sync: Option<JoinHandle<io::Result<()>>>,
}

impl WriteBehindFile {
    pub fn new(file: File) -> Self {
        Self { file, unsynced_bytes: 0, pending_sync: None }
    }

    pub fn into_file(mut self) -> io::Result<File> {
        self.wait_for_sync().map(|()| self.file)
    }

    /// Joins `pending_sync` and returns its result. The kernel reports a write error to only one
    /// sync call, so every result must be checked.
    fn wait_for_sync(&mut self) -> io::Result<()> {
        self.pending_sync.take().map_or(Ok(()), |sync| sync.join().expect("a sync does not panic"))
    }
}

impl Write for WriteBehindFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced_bytes >= MIN_UNSYNCED_BYTES
            && self.pending_sync.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.wait_for_sync()?;
            self.unsynced_bytes = 0;
            // If no descriptor or thread is available, the commit syncs these bytes.
            let start_sync = |file: File| thread::Builder::new().spawn(move || file.sync_data());
            self.pending_sync = self.file.try_clone().and_then(start_sync).ok();
        }
        self.file.write(bytes).inspect(|written| self.unsynced_bytes += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for WriteBehindFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}
