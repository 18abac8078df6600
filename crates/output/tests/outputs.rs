//! Tests that output files and directories are written atomically.

use std::assert_matches;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use output::{Error, FileWriter, write_directory, write_file};
use tempfile::tempdir;

#[derive(Debug)]
enum TestError {
    Output(Error),
    Conflict,
    WriteFailed,
}

impl From<Error> for TestError {
    fn from(error: Error) -> Self {
        Self::Output(error)
    }
}

fn allow_replacement(_: &Path) -> Result<(), TestError> {
    Ok(())
}

fn reject_replacement(_: &Path) -> Result<(), TestError> {
    Err(TestError::Conflict)
}

fn write_new_text(file: &mut FileWriter) -> Result<(), TestError> {
    file.write_all(b"new").map_err(|_| TestError::WriteFailed)
}

fn list_file_names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn failed_write_keeps_the_existing_file() {
    let root = tempdir().unwrap();
    let path = root.path().join("file");
    fs::write(&path, "old").unwrap();
    let result = write_file(&path, allow_replacement, |file| {
        write_new_text(file).and(Err::<(), _>(TestError::WriteFailed))
    });
    assert_matches!(result, Err(TestError::WriteFailed));
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(list_file_names(root.path()), ["file"]);

    write_file(&path, allow_replacement, write_new_text).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "new");
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
    assert_eq!(list_file_names(root.path()), ["file"]);
}

#[test]
fn commit_checks_concurrently_created_file() {
    let root = tempdir().unwrap();
    let path = root.path().join("file");
    let result = write_file(&path, reject_replacement, |file| {
        fs::write(&path, "concurrent").unwrap();
        write_new_text(file)
    });
    assert_matches!(result, Err(TestError::Conflict));

    let result = write_directory(root.path(), reject_replacement, |directory| {
        directory.write_file("a".as_ref(), write_new_text)?;
        directory.write_file("b".as_ref(), write_new_text)?;
        fs::write(root.path().join("b"), "concurrent").unwrap();
        Ok(())
    });
    assert_matches!(result, Err(TestError::Conflict));
    assert_eq!(list_file_names(root.path()), ["b", "file"]);
    for name in ["b", "file"] {
        assert_eq!(fs::read_to_string(root.path().join(name)).unwrap(), "concurrent");
    }
}

#[test]
fn only_regular_files_are_replaced() {
    let root = tempdir().unwrap();
    let get_path = |name| root.path().join(name);
    symlink("missing", get_path("dangling")).unwrap();
    fs::create_dir(get_path("directory")).unwrap();
    let _listener = std::os::unix::net::UnixListener::bind(get_path("socket")).unwrap();
    for (name, expected) in
        [("dangling", "symbolic link"), ("directory", "directory"), ("socket", "socket")]
    {
        assert_matches!(
            write_file(&get_path(name), allow_replacement, write_new_text),
            Err(TestError::Output(Error::WrongFileType { found, .. })) if found == expected
        );
    }
    assert!(write_file(&get_path("missing/"), allow_replacement, write_new_text).is_err());
    assert_eq!(list_file_names(root.path()), ["dangling", "directory", "socket"]);

    fs::write(get_path("missing"), "old").unwrap();
    write_file(&get_path("dangling"), allow_replacement, write_new_text).unwrap();
    assert!(get_path("dangling").is_symlink());
    assert_eq!(fs::read_to_string(get_path("missing")).unwrap(), "new");
}

#[test]
fn write_directory_creates_parents_atomically() {
    let root = tempdir().unwrap();
    let path = root.path().join("parent/output");
    for file_count in [3, 40] {
        let write_files = |last_result| {
            write_directory(&path, allow_replacement, |directory| {
                for index in 0..file_count {
                    directory.write_file(format!("inner/{index}").as_ref(), write_new_text)?;
                }
                assert!(!root.path().join("parent").exists());
                last_result
            })
        };
        assert_matches!(write_files(Err(TestError::WriteFailed)), Err(TestError::WriteFailed));
        assert!(list_file_names(root.path()).is_empty());
        write_files(Ok(())).unwrap();
        assert_eq!(list_file_names(root.path()), ["parent"]);
        assert_eq!(list_file_names(&path.join("inner")).len(), file_count);
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o700);
        fs::remove_dir_all(root.path().join("parent")).unwrap();
    }
}

#[test]
fn existing_directory_keeps_inode_without_parent_write() {
    let root = tempdir().unwrap();
    let path = root.path().join("output");
    fs::create_dir_all(path.join("inner")).unwrap();
    fs::write(path.join("inner/old"), "old").unwrap();
    let inode = path.metadata().unwrap().ino();
    write_directory(&path, reject_replacement, |directory| {
        assert_eq!(list_file_names(root.path()), ["output"]);
        directory.write_file("inner/new".as_ref(), write_new_text)
    })
    .unwrap();
    assert_eq!(path.metadata().unwrap().ino(), inode);
    assert_eq!(list_file_names(&path), ["inner"]);
    assert_eq!(list_file_names(&path.join("inner")), ["new", "old"]);
}

#[test]
fn write_directory_rejects_path_traversal() {
    let root = tempdir().unwrap();
    let path = root.path().join("output");
    fs::create_dir(&path).unwrap();
    symlink("..", path.join("link")).unwrap();
    let absolute = root.path().join("escaped");
    for name in [Path::new("../escaped"), Path::new("link/escaped"), &absolute] {
        let result = write_directory(&path, allow_replacement, |directory| {
            directory.write_file(name, write_new_text)
        });
        assert_matches!(result, Err(TestError::Output(_)));
        assert_eq!(list_file_names(root.path()), ["output"]);
    }
}

#[test]
fn background_sync_preserves_file_content() {
    let root = tempdir().unwrap();
    let path = root.path().join("file");
    let content: Vec<u8> = (0..13 << 20).map(|index| (index % 251) as u8).collect();
    write_file(&path, reject_replacement, |file| {
        content.chunks(100_000).for_each(|chunk| file.write_all(chunk).unwrap());
        Ok(())
    })
    .unwrap();
    assert!(fs::read(&path).unwrap() == content);
}
