//! `sparseveil._native`: bindings to `local_agent`. `_native.pyi` contains the type stubs.

mod arrays;
mod classifier;
mod context;
mod errors;
mod images;
mod model;
mod session;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::classifier::Classifier;
    #[pymodule_export]
    use crate::context::CallContext;
    #[pymodule_export]
    use crate::images::{
        audit_images, compress_image, denoise_image, denoise_planes, learn_images,
    };
    #[pymodule_export]
    use crate::model::Model;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
