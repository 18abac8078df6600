//! Tests of overwrite protection for existing files, and of output to directories.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use crate::harness::{TestEnvironment, generate_random_matrix, generate_test_image};

/// Returns an environment with `a.png`, `b.png`, their `model`, and `a.codes`.
fn create_environment_with_images() -> TestEnvironment {
    let env = TestEnvironment::new();
    generate_test_image(48, 40).save(env.resolve_path("a.png")).unwrap();
    generate_test_image(40, 48).save(env.resolve_path("b.png")).unwrap();
    env.run_expect_success("learn a.png b.png -o model --atoms 16 --iterations 1");
    env.run_expect_success("encode a.png -m model -o a.codes");
    env
}

fn create_fifo(env: &TestEnvironment, name: &str) {
    assert!(
        std::process::Command::new("mkfifo")
            .arg(env.resolve_path(name))
            .status()
            .unwrap()
            .success()
    );
}

fn list_files(env: &TestEnvironment, directory: &str) -> Vec<String> {
    let root = env.resolve_path(directory);
    let entries = walkdir::WalkDir::new(&root).sort_by_file_name().into_iter().map(Result::unwrap);
    let files = entries.filter(|entry| entry.file_type().is_file());
    files.map(|file| file.path().strip_prefix(&root).unwrap().to_str().unwrap().into()).collect()
}

#[test]
fn output_overwrites_other_file_type_only_with_force() {
    let env = create_environment_with_images();
    env.write_file("labeled.csv", "x,y,label\n1,0,a\n2,1,a\n0,1,b\n1,3,b\n");
    let original = env.read_bytes("b.png");
    for command in [
        "learn a.png --atoms 8 --iterations 1",
        "encode a.png -m model",
        "encrypt a.png -m model",
        "compress a.png -m model --psnr 20",
        "classify train labeled.csv",
    ] {
        env.assert_fails_with(&format!("{command} -o b.png"), "b.png is a file of another kind");
        assert_eq!(env.read_bytes("b.png"), original);
        env.run_expect_success(&format!("{command} -o b.png --force"));
        env.run_expect_success("info b.png");
        env.write_file("b.png", &original);
    }
}

#[test]
fn output_overwrites_same_file_type_and_empty_file() {
    let env = create_environment_with_images();
    env.run_expect_success("encode b.png -m model -o a.codes");
    env.assert_fails_with("encrypt a.png -m model -o a.codes", "another kind");
    env.write_file("empty", "");
    env.assert_fails_with("keygen --key empty", "never replaces");
    env.run_expect_success("encrypt a.png -m model -o empty");

    env.run_expect_success("compress a.png -m model --psnr 20 -o archive.png");
    env.assert_fails_with("export model -o archive.png", "another kind");
    env.assert_fails_with("decode a.codes -m model -o archive.png", "another kind");
}

#[test]
fn decode_overwrites_original_input_only_with_force() {
    let env = create_environment_with_images();
    env.run_expect_success("compress a.png -m model --psnr 20 -o a.compressed");
    env.run_expect_success("encrypt a.png -m model -o a.encrypted");
    fs::create_dir(env.resolve_path("copy")).unwrap();
    fs::copy(env.resolve_path("a.png"), env.resolve_path("copy/A.PNG")).unwrap();
    symlink("a.png", env.resolve_path("link.png")).unwrap();
    let original = env.read_bytes("a.png");
    for file in ["a.codes", "a.compressed", "a.encrypted"] {
        for output in ["a.png", "copy/A.PNG", "link.png"] {
            env.assert_fails_with(
                &format!("decode {file} -m model -o {output}"),
                "name of the original",
            );
        }
        env.assert_fails_with(&format!("decode {file} -m model -o ."), "a.png exists");
        env.run_expect_success(&format!("decode {file} -m model -o decoded.png"));
    }
    assert_eq!(env.read_bytes("a.png"), original);
    env.run_expect_success("decode a.codes -m model -o a.png --force");
    assert_ne!(env.read_bytes("a.png"), original);
}

#[test]
fn input_files_are_never_overwritten() {
    let env = TestEnvironment::with_codes();
    env.write_file("token.txt", "secret");
    for flag in ["--token-file", "--ca"] {
        env.assert_fails_with(
            &format!("decode codes -m model -o token.txt {flag} token.txt --force"),
            "is an input",
        );
        env.assert_fails_with(
            &format!("export model -o token.txt {flag} token.txt --force"),
            "is an input",
        );
    }
    assert_eq!(env.read_text("token.txt"), "secret");
    env.assert_fails_with(
        "encode rows.npy -m model -o model --force",
        "is a model that this command reads",
    );

    fs::create_dir(env.resolve_path("models")).unwrap();
    fs::copy(env.resolve_path("model"), env.resolve_path("models/m.npy")).unwrap();
    env.assert_fails_with(
        "decode codes -m models -o models/m.npy --force",
        "is a model that this command reads",
    );
}

#[test]
fn learn_rejects_invalid_output_before_training() {
    let env = TestEnvironment::new();
    env.write_rows("rows.npy", &generate_random_matrix::<f32>(300, 12, 1));
    create_fifo(&env, "fifo");
    for (output, expected) in
        [("fifo", "is a FIFO"), (".", "is a directory"), ("missing/model", "No such file")]
    {
        env.assert_fails_with(
            &format!("learn rows.npy --atoms 8 --iterations 100000 --force -o {output}"),
            expected,
        );
    }
}

#[test]
fn decode_rejects_fifo_without_blocking() {
    let env = TestEnvironment::with_codes();
    create_fifo(&env, "fifo");
    env.assert_fails_with("decode fifo -m model -o out.npy", "a pipe");
}

#[test]
fn decode_writes_into_existing_directory() {
    let env = create_environment_with_images();
    fs::create_dir_all(env.resolve_path("album/inner")).unwrap();
    fs::copy(env.resolve_path("a.png"), env.resolve_path("album/c.png")).unwrap();
    fs::copy(env.resolve_path("b.png"), env.resolve_path("album/inner/d.png")).unwrap();
    for command in ["encode", "encrypt"] {
        env.run_expect_success(&format!("{command} album -m model -o album.{command}"));
        // `lost+found` simulates the root directory of a new ext4 volume, which is not empty.
        fs::create_dir_all(env.resolve_path(&format!("{command}/lost+found"))).unwrap();
        let get_inode = || env.resolve_path(command).metadata().unwrap().ino();
        let inode = get_inode();
        let mut decode =
            env.build_agent_command(&format!("decode ../album.{command} -m ../model -o ."));
        assert!(decode.current_dir(env.resolve_path(command)).output().unwrap().status.success());
        assert_eq!(get_inode(), inode);
        assert_eq!(list_files(&env, command), ["c.png", "inner/d.png"]);

        fs::remove_file(env.resolve_path(&format!("{command}/c.png"))).unwrap();
        let decode = format!("decode album.{command} -m model -o {command}");
        env.assert_fails_with(&decode, "inner/d.png exists");
        assert_eq!(list_files(&env, command), ["inner/d.png"]);
        env.run_expect_success(&format!("{decode} --force"));
        assert_eq!(list_files(&env, command), ["c.png", "inner/d.png"]);
    }
}

#[test]
fn decode_handles_long_and_colliding_file_names() {
    let env = create_environment_with_images();
    fs::create_dir_all(env.resolve_path("album/p.jpg.png")).unwrap();
    let stem = "é".repeat(124);
    let long_names = [format!("{stem}.jpg"), format!("{stem}.jpeg"), format!("{stem}xy.jpg")];
    for name in
        ["p.jpg", "p.jpg.png/q.png"].into_iter().chain(long_names.iter().map(String::as_str))
    {
        generate_test_image(16, 16).save(env.resolve_path(&format!("album/{name}"))).unwrap();
    }
    for command in ["encode", "encrypt"] {
        env.run_expect_success(&format!("{command} album -m model -o album.{command}"));
        env.run_expect_success(&format!("decode album.{command} -m model -o {command}"));
        let files = list_files(&env, command);
        assert_eq!(files.len(), 5);
        assert_eq!(files[..2], ["p.jpg (2).png/q.png", "p.jpg.png"]);
        for file in files {
            assert_eq!(image::open(env.resolve_path(command).join(file)).unwrap().width(), 16);
        }
    }
}

#[test]
fn encode_reports_skipped_directory_entries() {
    let env = TestEnvironment::with_codes();
    fs::create_dir(env.resolve_path("tables")).unwrap();
    fs::copy(env.resolve_path("rows.npy"), env.resolve_path("tables/a.npy")).unwrap();
    env.write_file("tables/notes.txt", "text");
    env.write_file("tables/~$a.csv", "\0lock");
    symlink("user@host.1234", env.resolve_path("tables/.#a.csv")).unwrap();
    symlink(".", env.resolve_path("tables/.loop")).unwrap();
    let output = env.build_agent_command("encode tables -m model -o codes").output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    for name in [".#a.csv", ".loop", "notes.txt", "~$a.csv"] {
        assert!(stderr.contains(&format!("skipped tables/{name}:")), "{stderr}");
    }

    symlink("missing.npy", env.resolve_path("tables/b.npy")).unwrap();
    env.assert_fails_with(
        "encode tables -m model -o codes",
        "b.npy: the target of this symbolic link",
    );
}

#[test]
fn reports_and_predictions_preserve_unrelated_files() {
    let env = create_environment_with_images();
    fs::copy(env.resolve_path("b.png"), env.resolve_path("original.png")).unwrap();
    env.assert_fails_with("demo a.png -o .", "original.png exists");

    env.write_file("labeled.csv", "x,y,label\n1,0,a\n2,1,a\n0,1,b\n1,3,b\n");
    env.run_expect_success("classify train labeled.csv -o classifier");
    let predict = "classify predict labeled.csv -m classifier";
    env.assert_fails_with(&format!("{predict} -o original.png"), "another kind");
    assert_eq!(env.read_bytes("original.png"), env.read_bytes("b.png"));
    env.assert_usage_error(&format!("{predict} -o p.csv --confusion ./p.csv"), "one file");
    env.run_expect_success(&format!("{predict} -o p.csv"));
    env.run_expect_success(&format!("{predict} -o p.csv"));
}

#[test]
fn server_init_preserves_target_of_key_symlink() {
    let env = TestEnvironment::new();
    env.write_file("real.key", "private");
    fs::create_dir_all(env.resolve_path("data/tls")).unwrap();
    symlink(env.resolve_path("real.key"), env.resolve_path("data/tls/server.key")).unwrap();
    let mut init = env.build_server_command("--data-dir data init --host localhost --force");
    assert!(init.output().unwrap().status.success());
    assert_eq!(env.read_text("real.key"), "private");
    assert!(env.read_text("data/tls/server.key").contains("PRIVATE KEY"));
}
