//! Tests that table columns match by name, and that time and index columns round-trip exactly.

use std::fs;
use std::io::Write;

use crate::harness::{ServerProcess, TestEnvironment, generate_random_matrix, wrap_in_shell};

const ROW_COUNT: usize = 640;
const ROW_FLAGS: &str = "--atoms 8 --sparsity 2 --iterations 2";
const FRAME_FLAGS: &str = "--frame 8 --atoms 24 --iterations 2";

/// Returns the cell of column `name` in `row`. Columns `ax`, `ay` and `az` are signals of different
/// scales, and the unnamed column is an index.
fn format_cell(name: &str, row: usize) -> String {
    let noise = |seed: usize| (row.pow(2) * (seed + 3) % 1009) as f64 / 1009.0 - 0.5;
    match name {
        "time" => format!("{:.3}", row as f64 / 100.0),
        "date" => format!("2024-03-01T12:{:02}:{:02}+01:00", row / 60, row % 60),
        "unix" => (1_700_000_000 + row).to_string(),
        "nanos" => (1_700_000_000_000_000_001 + 10_000_019 * row).to_string(),
        "" => (row % 320).to_string(),
        "ax" => format!("{:.4}", noise(0)),
        "ay" => format!("{:.4}", 3.0 * noise(40)),
        "az" => format!("{:.4}", 9.0 * noise(700)),
        _ => unreachable!("no column is named {name}"),
    }
}

fn format_rows(header: &str) -> String {
    let format_row = |row| {
        header.split(',').map(|name| format_cell(name, row)).collect::<Vec<_>>().join(",") + "\n"
    };
    (0..ROW_COUNT).map(format_row).collect()
}

fn write_table(env: &TestEnvironment, name: &str, header: &str) {
    env.write_file(name, format!("{header}\n{}", format_rows(header)));
}

/// Asserts that `text` matches `format_rows(header)`: the columns in `signals` within an RMS error
/// of `max_rms`, and all other columns exactly.
#[track_caller]
fn assert_rows_match(text: &str, header: &str, signals: &[&str], max_rms: f64) {
    let rows: Vec<Vec<_>> = text.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!(rows.len(), ROW_COUNT);
    let mut squared_error = 0.0;
    for (row, cells) in rows.iter().enumerate() {
        assert_eq!(cells.len(), header.split(',').count());
        for (name, cell) in header.split(',').zip(cells) {
            let expected = format_cell(name, row);
            if signals.contains(&name) {
                let error = cell.parse::<f64>().unwrap() - expected.parse::<f64>().unwrap();
                squared_error += error * error;
            } else {
                assert_eq!(*cell, expected, "row {row} of {name:?}");
            }
        }
    }
    let rms = (squared_error / (ROW_COUNT * signals.len()) as f64).sqrt();
    assert!(rms > 0.0 && rms <= max_rms, "rms is {rms}");
}

#[track_caller]
fn assert_decodes_to(
    env: &TestEnvironment,
    file: &str,
    header: &str,
    signals: &[&str],
    max_rms: f64,
) {
    env.run_expect_success(&format!("decode {file} -m model -o decoded.csv"));
    let text = env.read_text("decoded.csv");
    let (actual_header, rows) = text.split_once('\n').unwrap();
    assert_eq!(actual_header, header);
    assert_rows_match(rows, header, signals, max_rms);
}

fn export_codes(env: &TestEnvironment, input: &str) -> Vec<u8> {
    env.run_expect_success(&format!("encode {input} -m model -o codes"));
    env.run_expect_success("export codes -m model -o codes.npz");
    env.read_bytes("codes.npz")
}

#[test]
fn encode_encrypt_and_compress_preserve_time_and_index_columns() {
    let env = TestEnvironment::with_key();
    for (header, carried) in
        [("time,ax", "\"time\""), ("ax,date", "\"date\""), (",nanos,ax", "column 1, \"nanos\"")]
    {
        write_table(&env, "table.csv", header);
        let note = format!("table.csv: carried as text, not coded: {carried};");
        for (args, file) in [
            (&*format!("learn table.csv -o model --force {FRAME_FLAGS}"), None),
            ("encode table.csv -m model -o codes --rms 0.02", Some("codes")),
            ("encrypt table.csv -m model -o encrypted --rms 0.02", Some("encrypted")),
            ("compress table.csv -m model -o compressed --rms 0.02", Some("compressed")),
        ] {
            let stderr = env.run_and_get_stderr(args);
            assert!(stderr.contains(&note), "{args}: {stderr}");
            file.inspect(|file| assert_decodes_to(&env, file, header, &["ax"], 0.02));
        }
        env.run_expect_success("compress encrypted -m model -o keyless --rms 0.02");
        assert_decodes_to(&env, "keyless", header, &["ax"], 0.022);
    }
}

#[test]
fn columns_match_by_name_and_decode_in_input_order() {
    let env = TestEnvironment::with_key();
    write_table(&env, "table.csv", "time,ax,ay,az");
    write_table(&env, "reordered.csv", "az,ax,time,ay");
    write_table(&env, "incomplete.csv", "time,ax,az");
    for flags in [ROW_FLAGS, FRAME_FLAGS] {
        env.run_expect_success(&format!("learn table.csv -o model --force {flags}"));
        assert!(export_codes(&env, "reordered.csv") == export_codes(&env, "table.csv"));
        env.run_expect_success("encode reordered.csv -m model -o codes --rms 0.01");
        assert_decodes_to(&env, "codes", "az,ax,time,ay", &["ax", "ay", "az"], 0.01);

        // The `.npy` output contains only the signal columns.
        env.run_expect_success("decode codes -m model -o decoded.npy");
        let array = env.read_rows("decoded.npy");
        let format_row = |row: &[f64]| format!("{},{},{}\n", row[0], row[1], row[2]);
        let text: String = array.iter_rows().map(format_row).collect();
        assert_eq!(array.column_count(), 3);
        assert_rows_match(&text, "az,ax,ay", &["ax", "ay", "az"], 0.01);

        env.assert_fails_with("encode incomplete.csv -m model -o out", "no column is named \"ay\"");
        env.assert_fails_with(
            "learn table.csv incomplete.csv -o out",
            "incomplete.csv: no column is named",
        );
        let learn = |second: &str| {
            let args = format!("learn table.csv {second} -o both --force {flags}");
            env.run_expect_success(&args)["model_id"].clone()
        };
        assert_eq!(learn("reordered.csv"), learn("table.csv"));
    }
    env.run_expect_success("compress reordered.csv -m model -o compressed --rms 0.05");
    assert_decodes_to(&env, "compressed", "az,ax,time,ay", &["ax", "ay", "az"], 0.05);
}

#[test]
fn columns_flag_overrides_detection_and_persists_in_model() {
    let env = TestEnvironment::with_key();
    let header = "time,ax,ay,az";
    write_table(&env, "table.csv", header);
    let report =
        env.run_expect_success(&format!("learn table.csv -o model --columns az,time {ROW_FLAGS}"));
    assert_eq!(report["length"], 2);
    for (flag, signals) in [("", ["az", "time"]), ("--columns AX,3", ["ax", "ay"])] {
        env.run_expect_success(&format!("encode table.csv -m model -o codes --rms 0.5 {flag}"));
        assert_decodes_to(&env, "codes", header, &signals, 0.5);
    }
    env.write_file("headerless.csv", format_rows(header));
    let expected = export_codes(&env, "table.csv");
    assert!(export_codes(&env, "headerless.csv") == expected);
    assert!(export_codes(&env, "table.csv --columns time,az") == expected);

    let stderr = env.run_and_get_stderr("audit table.csv -o report --columns ax,ay");
    assert!(stderr.contains("not coded: \"time\", \"az\";"), "{stderr}");
    assert_eq!(env.read_rows("report/view.npy").column_count(), 2);

    env.assert_fails_with("encode table.csv -m model -o out --columns ax,speed", "named \"speed\"");
    env.assert_fails_with("encode table.csv -m model -o out --columns ax", "rows of 2 values");
    env.assert_usage_error("learn table.csv -o out --columns ax,2", "listed twice");
    env.write_rows("rows.npy", &generate_random_matrix::<f32>(20, 2, 0));
    env.assert_usage_error("learn rows.npy -o out --columns 1", "text tables");
}

#[test]
fn unix_time_column_is_carried_or_reported_in_error() {
    let env = TestEnvironment::with_key();
    write_table(&env, "table.csv", "ax,unix,ay");
    env.write_file("headerless.csv", format_rows("ax,unix,ay"));
    for name in ["table.csv", "headerless.csv"] {
        assert_eq!(
            env.run_expect_success(&format!("learn {name} -o model --force {ROW_FLAGS}"))["length"],
            2
        );
    }
    env.run_expect_success("encode headerless.csv -m model -o codes --rms 0.5");
    env.run_expect_success("decode codes -m model -o decoded.csv");
    let decoded = env.read_text("decoded.csv");
    assert_rows_match(&decoded, "ax,unix,ay", &["ax", "ay"], 0.5);

    env.assert_fails_with(
        "learn table.csv -o out --columns ax,unix,ay",
        "column 2 (\"unix\") is so much larger",
    );
    env.write_rows("rows.npy", &env.read_rows("table.csv"));
    env.assert_fails_with("learn rows.npy -o out", "column 1 (counting from 0) is so much larger");
    write_table(&env, "nanos.csv", "nanos,ax");
    env.assert_fails_with("learn nanos.csv -o out --columns nanos,ax", "f64 cannot hold");
}

#[test]
fn detached_job_preserves_schema() {
    let env = TestEnvironment::with_key();
    let server = ServerProcess::start(&env);
    write_table(&env, "table.csv", "ax,ay,az");
    write_table(&env, "reordered.csv", "az,ay,ax");
    let flags = format!("{ROW_FLAGS} --columns ay,az --server {}", server.url);
    let job = env.submit_job(&format!("learn table.csv {flags}"));
    env.run_expect_success(&server.append_server_flag(&format!("jobs fetch {job} -o model")));
    assert!(export_codes(&env, "reordered.csv") == export_codes(&env, "table.csv"));
}

#[test]
fn reader_rejects_oversized_line_or_unclosed_quote_under_memory_limit() {
    const MEMORY_LIMIT_KIB: usize = 400_000;
    let env = TestEnvironment::with_key();
    for (start, unit, expected) in [
        ("", "1.5,", "line 1 exceeds the length limit"),
        ("a,b\n1,2\n3,\"", "4,5\n", "line 3: a quote is not closed"),
    ] {
        let mut file = fs::File::create(env.resolve_path("huge.csv")).unwrap();
        file.write_all(start.as_bytes()).unwrap();
        let megabyte = unit.repeat(250_000);
        (0..80).for_each(|_| file.write_all(megabyte.as_bytes()).unwrap());
        let learn = env.build_agent_command("learn huge.csv -o out --threads 1");
        let output =
            wrap_in_shell(&learn, &format!("ulimit -v {MEMORY_LIMIT_KIB}")).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && stderr.contains(expected), "{stderr}");
    }
}

#[test]
fn unselected_columns_are_carried_regardless_of_content() {
    /// Formats a row from its index and its signal cell.
    type RowFormatter = fn(usize, &str) -> String;
    let env = TestEnvironment::with_key();
    let cases: [(&str, usize, RowFormatter); 3] = [
        // A comma in an unselected column must not be detected as the decimal separator.
        ("time,volt,sensors\n", 2, |row, signal| format!("{row},{signal},\"1,2\"")),
        // The first two columns contain metadata, in rows 0 to 2 only.
        ("", 5, |row, signal| format!("{},,{row},{signal}", if row < 3 { "Rate,25" } else { "," })),
        // The `event` column has a cell only in row 500.
        ("time,volt,event\n", 2, |row, signal| {
            format!("{row},{signal}{}", if row == 500 { ",7" } else { "" })
        }),
    ];
    for (header, column, format_row) in cases {
        let format_signal = |row: usize| format!("3.{:03}", row * row % 997);
        let rows: Vec<_> = (0..ROW_COUNT).map(|row| format_row(row, &format_signal(row))).collect();
        env.write_file("table.csv", format!("{header}{}\n", rows.join("\n")));
        env.run_expect_success(&format!(
            "learn table.csv -o model --force --columns {column} {FRAME_FLAGS}"
        ));
        env.run_expect_success("encode table.csv -m model -o codes --rms 0.01");
        env.run_expect_success("decode codes -m model -o decoded.csv");
        let decoded = env.read_text("decoded.csv");
        let lines: Vec<_> = decoded.strip_prefix(header).unwrap().lines().collect();
        assert_eq!(lines.len(), ROW_COUNT);
        for (row, line) in lines.into_iter().enumerate() {
            let signal = line.split(',').find(|cell| cell.contains('.')).unwrap();
            let error = signal.parse::<f64>().unwrap() - format_signal(row).parse::<f64>().unwrap();
            assert!(error.abs() < 0.2, "{line}");
            let expected = format_row(row, signal);
            let split_cells = |line: &str| -> Vec<String> {
                line.split(',').filter(|cell| !cell.is_empty()).map(String::from).collect()
            };
            assert_eq!(split_cells(line), split_cells(&expected));
        }
    }
}
