//! Pins the user-visible names that clap and serde derive from Rust identifiers, so that renaming
//! an identifier cannot change them. Add a new name to its file in `tests/golden/public-names`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::harness::{ServerProcess, TestEnvironment, generate_random_matrix, generate_test_image};

/// Names of the JSON fields whose values are enum variants that do not depend on the input data.
const ENUM_FIELDS: [&str; 6] = ["kind", "material", "method", "precision", "state", "stop"];

#[track_caller]
fn assert_matches_golden_file(file_name: &str, actual: &BTreeSet<String>) {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/public-names").join(file_name);
    let expected: BTreeSet<_> =
        fs::read_to_string(path).unwrap().lines().map(String::from).collect();
    let format_lines = |sign, first: &BTreeSet<String>, second| {
        first.difference(second).map(|line| format!("{sign} {line}\n")).collect::<String>()
    };
    let difference = format_lines('-', &expected, actual) + &format_lines('+', actual, &expected);
    assert!(difference.is_empty(), "the names differ from {file_name}:\n{difference}");
}

/// Adds one entry to `lines` for `subcommand` and for each nested subcommand, with its flags, their
/// environment variables and their possible values. Flags in `inherited` are omitted.
fn collect_flags(
    create_command: &dyn Fn(&str) -> Command,
    subcommand: &str,
    inherited: &BTreeSet<String>,
    lines: &mut BTreeSet<String>,
) {
    let mut command = create_command(&format!("{subcommand} -h"));
    let help = String::from_utf8(command.output().unwrap().stdout).unwrap();
    let find_annotation = |line: &str, label: &str| {
        let (annotation, _) = line.split_once(label)?.1.split_once([']', '='])?;
        Some(format!("({})", annotation.replace(", ", "|")))
    };
    let mut flags = BTreeSet::new();
    for line in help.lines().map(str::trim).filter(|line| line.starts_with('-')) {
        let words = line.split([' ', ',', '[']).filter(|word| !word.is_empty());
        let names: Vec<_> = words.take_while(|word| word.starts_with('-')).collect();
        let annotations =
            ["[env: ", "[possible values: "].map(|label| find_annotation(line, label));
        flags.insert(names.join("/") + &String::from_iter(annotations.into_iter().flatten()));
    }
    let program = Path::new(command.get_program()).file_name().unwrap().display();
    let own_flags = flags.difference(inherited).map(|flag| format!(" {flag}"));
    lines.insert(format!("{program}{subcommand}:{}", String::from_iter(own_flags)));

    let listing = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let names = listing.map_while(|line| line.split_whitespace().next());
    for name in names.filter(|&name| name != "help") {
        collect_flags(
            create_command,
            &format!("{subcommand} {name}"),
            &(&flags | inherited),
            lines,
        );
    }
}

#[test]
fn command_flag_and_variable_names_are_stable() {
    let env = TestEnvironment::new();
    let mut lines = BTreeSet::new();
    collect_flags(&|args| env.build_agent_command(args), "", &BTreeSet::new(), &mut lines);
    collect_flags(&|args| env.build_server_command(args), "", &BTreeSet::new(), &mut lines);
    assert_matches_golden_file("flags.txt", &lines);
}

/// Adds the path of every field in `value` to `fields`, such as `learn.history[].rms`.
fn collect_json_field_paths(path: &str, value: &Value, fields: &mut BTreeSet<String>) {
    match value {
        Value::Object(object) => {
            object.iter().for_each(|(name, value)| {
                collect_json_field_paths(&format!("{path}.{name}"), value, fields)
            });
        }
        Value::Array(items) if !items.is_empty() => {
            items
                .iter()
                .for_each(|item| collect_json_field_paths(&format!("{path}[]"), item, fields));
        }
        Value::String(variant)
            if ENUM_FIELDS.iter().any(|name| path.ends_with(&format!(".{name}"))) =>
        {
            fields.insert(format!("{path} = {variant}"));
        }
        _ => drop(fields.insert(path.into())),
    }
}

#[test]
fn json_field_names_are_stable() {
    let env = TestEnvironment::new();
    let server = ServerProcess::start(&env);
    generate_test_image(64, 64).save(env.resolve_path("a.png")).unwrap();
    env.write_rows("rows.npy", &generate_random_matrix::<f64>(60, 4, 0));
    env.write_rows("waveform.npy", &generate_random_matrix::<f32>(400, 1, 0));
    env.write_file("labeled.csv", "x,y,label\n1,0,a\n2,1,a\n0,1,b\n1,3,b\n");
    let mut fields = BTreeSet::new();
    let mut run_command = |args: &str| {
        let report = env.run_expect_success(args);
        let word_count =
            if args.starts_with("jobs") || args.starts_with("classify") { 2 } else { 1 };
        let name = args.split(' ').take(word_count).collect::<Vec<_>>().join(" ");
        collect_json_field_paths(&name, &report, &mut fields);
        report
    };
    for args in [
        "learn a.png -o model --atoms 16 --iterations 1",
        "learn rows.npy -o converged --atoms 4 --sparsity 1 --method mod --convergence 0.9",
        "keygen --device porch -o porch.key",
        "encode a.png -m model -o codes",
        "encrypt a.png -m model -o encrypted",
        "compress a.png -m model -o compressed --psnr 20",
        "decode codes -m model -o decoded.png",
        "export model -o atoms.npy",
        "denoise a.png -o denoised.png --iterations 1",
        "classify train labeled.csv -o classifier",
        "classify predict labeled.csv -m classifier",
        "demo a.png -o demo",
        "audit a.png -o audit",
        "audit rows.npy -o audit",
        "audit waveform.npy --frame 8 -o audit",
        "paper a.png -o paper --atoms 16 --sample 1 --iterations 1 --trials 1",
    ] {
        run_command(args);
    }
    for file in ["porch.key", "model", "codes", "encrypted", "compressed", "classifier"] {
        run_command(&format!("info {file}"));
    }
    let flag = format!("--server {}", server.url);
    let report = run_command(&format!("learn rows.npy --atoms 4 --iterations 1 --detach {flag}"));
    let job = report["job"].as_str().unwrap();
    for action in ["watch JOB", "list", "fetch JOB -o fetched", "cancel JOB", "delete JOB"] {
        run_command(&format!("jobs {} {flag}", action.replace("JOB", job)));
    }
    assert_matches_golden_file("json-fields.txt", &fields);
}

#[test]
fn config_key_names_are_stable() {
    let env = TestEnvironment::with_codes();
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/public-names");
    // Both binaries reject an unknown config key, so success shows that every key is recognized.
    for (mut command, file_name) in [
        (env.build_agent_command("info model"), "agent.toml"),
        (env.build_server_command("token list"), "edge-server.toml"),
    ] {
        let output = command.arg("--config").arg(directory.join(file_name)).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
