//! Training jobs, independent of gRPC.
//!
//! [`JobRegistry`] creates a [`Job`], and an [`UploadSession`] receives its rows. [`JobScheduler`]
//! then runs attempts until the job ends. For each attempt, a [`JobPlacer`] acquires resources and
//! calls the [`trainer`], which resumes from the latest checkpoint.

mod interruption;
mod job;
pub mod memory_plan;
mod placement;
mod quota;
mod registry;
mod result;
mod scheduler;
pub mod trainer;
mod upload;
mod upload_reuse;

pub use interruption::{AttemptInterruption, AttemptResult};
pub use job::Job;
pub use placement::{JobPlacer, LocalJobPlacer};
pub use registry::JobRegistry;
pub use result::ResultReader;
pub use scheduler::JobScheduler;
pub use upload::UploadSession;
