use std::time::Duration;

use tonic::{Code, Status};

#[track_caller]
pub fn assert_rpc_error<T>(result: Result<T, Status>, code: Code, expected_message: &str) {
    let Err(status) = result else {
        panic!("the call succeeded; expected {code:?}: {expected_message}")
    };
    assert_eq!(status.code(), code, "{status}");
    assert!(
        status.message().contains(expected_message) && !status.message().contains('\n'),
        "{status}"
    );
}

/// Calls `poll` every 5 ms until `poll` returns `Some`. Panics after a timeout of 120 s.
pub async fn wait_until<T>(mut poll: impl AsyncFnMut() -> Option<T>) -> T {
    let wait = async {
        loop {
            match poll().await {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait)
        .await
        .expect("timed out after 120 s waiting for the condition")
}
