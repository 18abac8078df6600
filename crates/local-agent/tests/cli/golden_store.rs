//! Tests compatibility with a version 1 data directory. A failure means that an upgrade would lose
//! jobs, so never regenerate the directory; see `tests/golden/store-1/README.md`.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::harness::{ServerProcess, TestEnvironment};

#[test]
fn version_1_store_returns_result_and_resumes_from_checkpoint() {
    let env = TestEnvironment::new();
    let golden = Path::new("tests/golden/store-1");
    for entry in walkdir::WalkDir::new(golden).min_depth(1).into_iter().map(Result::unwrap) {
        let destination = env.resolve_path("").join(entry.path().strip_prefix(golden).unwrap());
        match entry.file_type().is_dir() {
            true => fs::create_dir(destination).unwrap(),
            false => drop(fs::copy(entry.path(), destination).unwrap()),
        }
    }
    let server = ServerProcess::start(&env);
    env.assert_fails_with(
        &format!("jobs list --server {}", server.url),
        "requires a token; pass it with --token-file",
    );
    let run_agent = |args: &str| {
        env.run_expect_success(&format!(
            "{args} --key key --token-file token --server {}",
            server.url
        ))
    };

    let jobs = run_agent("jobs list");
    assert_eq!((jobs.as_array().unwrap().len(), &jobs[0]["state"]), (2, &json!("succeeded")));
    for (index, name, iterations) in [(0, "finished", 3), (1, "resumed", 1000)] {
        let model =
            run_agent(&format!("jobs fetch {} -o {name}", jobs[index]["id"].as_str().unwrap()));
        assert_eq!(model["iterations"], iterations);
        run_agent(&format!("export {name} -o atoms.npy"));
        let [atoms, expected] =
            ["atoms.npy", &format!("{name}.npy")].map(|file| env.read_rows(file));
        assert_eq!(
            (atoms.row_count(), atoms.column_count()),
            (expected.row_count(), expected.column_count())
        );
        let mut pairs = atoms.values().iter().zip(expected.values());
        assert!(pairs.all(|(atom, expected)| (atom - expected).abs() < 1e-6), "{name}");
    }
    let log = env.read_text("server.log");
    assert!(log.contains("training iteration=") && !log.contains("iteration=0"), "{log}");

    let listing = env
        .build_agent_command(&format!("jobs list --token-file token --server {}", server.url))
        .output();
    assert!(String::from_utf8(listing.unwrap().stdout).unwrap().contains("2027-01-04 13:50 UTC"));
}
