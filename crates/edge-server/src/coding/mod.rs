//! The state of the `Encode` and `Compress` calls, independent of gRPC.

mod compressor;
mod encoder;

pub use compressor::{CompressionSession, RowReceiver};
pub use encoder::DictionaryReceiver;
