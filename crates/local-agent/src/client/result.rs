//! The `FetchResult` call.

use shared::protocol::v1::result_part::Part;

use super::jobs::create_job_ref;
use super::{AttemptError, Client};
use crate::Result;

/// A callback that returns the next unverified part of a job's result, or `None` after the last.
pub type PartReceiver<'a> = dyn FnMut() -> Result<Option<Part>, AttemptError> + 'a;

/// Streams the result of a job to `read_parts`, which is called again after a connection error.
pub fn fetch_result<R>(
    client: &Client,
    job_id: &str,
    read_parts: impl Fn(&mut PartReceiver) -> Result<R, AttemptError>,
) -> Result<R> {
    let watchdog = &client.watchdog;
    client.retry_call(|_| {
        let mut learning = client.create_learning_client();
        let response = watchdog.wait_for_reply(learning.fetch_result(create_job_ref(job_id)))??;
        let mut messages = response.into_inner();
        read_parts(&mut || Ok(watchdog.wait_for_reply(messages.message())??.and_then(|m| m.part)))
    })
}
