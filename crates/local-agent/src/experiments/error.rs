//! Defines [`ExperimentError`], the error type of the demo and the paper's experiments.

use shared::learn::Method;

/// An error that prevents the demo or the paper's experiments from completing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExperimentError {
    /// The model was not trained on images.
    #[error("the experiment requires a model that was trained on images")]
    NotImageModel,
    /// `method` is neither K-SVD nor MOD, which are the only methods that the paper evaluates.
    #[error("method must be ksvd or mod for the paper's experiments, got {}", serde_json::json!(method))]
    UnsupportedMethod {
        /// The requested dictionary update method.
        method: Method,
    },
    /// The trial count or the iteration count is 0.
    #[error("{name} must be at least 1 for the paper's experiments, got 0")]
    ZeroCount {
        /// The name of the parameter whose value is 0.
        name: &'static str,
    },
    /// The plotting library failed to render a figure.
    #[error("cannot render \"{title}\": {source}")]
    RenderFailed {
        /// The title of the figure that failed to render.
        title: String,
        /// The plotting library's error.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
}
