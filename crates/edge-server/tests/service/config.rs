//! Tests that the configuration ignores injected variables and does not coerce invalid values.

use std::fs;

use tempfile::TempDir;

use crate::support::{
    ServerProcess, assert_fails_with, build_command, read_log, run_expect_success, wait_until,
};

#[tokio::test]
async fn kubernetes_service_links_and_empty_variables_are_ignored() {
    let mut prelude = String::from("export SPARSEVEIL_EDGE_LOG= SPARSEVEIL_EDGE_UNKNOWN=");
    for service in ["SPARSEVEIL_EDGE", "SPARSEVEIL_EDGE_METRICS", "SPARSEVEIL_EDGE_LIMITS__2"] {
        for variable in [
            "SERVICE_HOST=127.0.0.1",
            "SERVICE_PORT=50051",
            "SERVICE_PORT_GRPC_TLS=50051",
            "PORT=tcp://127.0.0.1:50051",
            "PORT_50051_TCP=tcp://127.0.0.1:50051",
            "PORT_50051_TCP_PROTO=tcp",
            "PORT_50051_TCP_PORT=50051",
            "PORT_9464_UDP_ADDR=127.0.0.1",
        ] {
            prelude += &format!(" {service}_{variable}");
        }
    }
    let directory = TempDir::new().unwrap();
    let server =
        ServerProcess::start_with_prelude(&prelude, directory.path(), &[("UPLOAD_MIB", "")]);
    assert_eq!(server.create_client().get_limits().await.upload_bytes, 64 << 30);
}

#[test]
fn config_rejects_unknown_variable_or_invalid_value_by_name() {
    let directory = TempDir::new().unwrap();
    for (name, value, expected) in [
        ("PORT", "50051", "`port`"),
        ("METRICS_PORT", "9464", "`metrics_port`"),
        ("HOST", "127.0.0.1", "`host`"),
        ("UPLOAD_MIB", "off", "`upload_mib`"),
        ("LIMITS__UPLOAD_MIB", "off", "UPLOAD_MIB) must be a non-negative integer, got \"off\""),
        ("LIMITS__DRAIN_SECONDS", "no", "limits.drain_seconds"),
        ("LIMITS__CALLS", "true", "limits.calls"),
        ("THREADS", "on", "threads"),
        ("LOG", "warning", "got \"warning\""),
    ] {
        let mut command = build_command(directory.path(), "token list");
        assert_fails_with(command.env(format!("SPARSEVEIL_EDGE_{name}"), value), expected);
    }
}

#[test]
fn config_file_values_are_not_coerced() {
    let directory = TempDir::new().unwrap();
    let make_command = |toml: &str| {
        fs::write(directory.path().join("edge.toml"), toml).unwrap();
        build_command(directory.path(), "token list --config edge.toml")
    };
    for (toml, expected) in [
        ("log = 'warning'", "got \"warning\""),
        ("log = 'info,verbose'", "got \"verbose\""),
        ("log = 'edge_servr'", "got \"edge_servr\""),
        ("log = 'edge-server=debug'", "log setting"),
        ("log = 'edge_server='", "log setting"),
        ("log = ''", "log must not be empty"),
        ("log = 0", "log must be a string, got 0"),
        ("tls_key = false", "tls_key must be a string, got false"),
        ("threads = 1.5", "got \"1.5\""),
        ("limits.tenant_mib = false", "limits.tenant_mib"),
        ("limits.upload_mib = -1.0", "limits.upload_mib"),
        ("limits.checkpoint_seconds = 0.4", "limits.checkpoint_seconds"),
        ("limits = [64]", "limits"),
    ] {
        assert_fails_with(&mut make_command(toml), expected);
    }
    for toml in ["log = 'WARN'", "log = 'off,edge_server::jobs=debug'", "limits.calls = '8'"] {
        run_expect_success(&mut make_command(toml));
    }
}

#[tokio::test]
async fn log_filter_accepts_whitespace_and_bare_module_name() {
    for filter in ["off, edge_server = debug ", "edge_server", "edge_server::grpc"] {
        let directory = TempDir::new().unwrap();
        let prelude = format!("export SPARSEVEIL_EDGE_LOG='{filter}'");
        let server = ServerProcess::start_with_prelude(&prelude, directory.path(), &[]);
        server.create_client().get_limits().await;
        wait_until(async || read_log(directory.path()).contains("GetLimits").then_some(())).await;
    }
}
