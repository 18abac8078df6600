use std::collections::HashSet;
use std::fs;

use signals::{Image, OutputPathAllocator, discover_inputs};

use crate::{PATCH_TRANSFORM, TestDirectory, assert_error_contains, write_file};

fn create_directory_with_images(names: &[&str]) -> TestDirectory {
    let directory = TestDirectory::new();
    for name in names {
        write_file(&directory.prepare_path(name), |file| {
            Image::from_gray(2, 1, &[0.0, 255.0]).write_file(file)
        })
        .unwrap();
    }
    directory
}

#[test]
fn discovery_finds_images_and_lists_skipped_files() {
    let directory = create_directory_with_images(&[
        "b.JPG",
        "a.png",
        "deep/er/c.pgm",
        ".thumbnails/a.png",
        "d.png",
    ]);
    fs::rename(directory.prepare_path("d.png"), directory.prepare_path("no extension")).unwrap();
    directory.create_file(".DS_Store", [0, 0, 0, 1]);
    directory.create_file("._b.JPG", [0, 5, 22, 7]);
    directory.create_file("Thumbs.db", [0xd0, 0xcf, 0x11, 0xe0]);
    directory.create_file("README.txt", "P1 is the first patient\n");
    let discovered = discover_inputs(&[directory.prepare_path("")]).unwrap();
    let names: Vec<_> = discovered.inputs.iter().map(|input| input.name()).collect();
    assert_eq!(names, ["a.png", "b.JPG", "deep/er/c.pgm", "no extension"]);
    let skipped = discovered.skipped_paths.iter().map(|path| path.file_name().unwrap());
    assert!(skipped.eq([".DS_Store", "._b.JPG", ".thumbnails", "README.txt", "Thumbs.db"]));
}

#[test]
fn discovery_rejects_corrupted_image_or_empty_directory() {
    let directory = create_directory_with_images(&["a.png"]);
    directory.create_file("junk/notes.txt", "nothing");
    assert_error_contains(discover_inputs(&[directory.prepare_path("junk")]), "holds no image");
    assert_error_contains(discover_inputs(&[directory.prepare_path("absent.png")]), "absent.png");
    directory.create_file("b.jpg", "<html>not found</html>");
    assert_error_contains(
        discover_inputs(&[directory.prepare_path("")]),
        "b.jpg: the file is named .jpg but is corrupted",
    );
}

#[test]
fn output_file_names_are_unique() {
    let directory =
        create_directory_with_images(&["x/a.jpg", "x/a.png", "x/a.jpg.png", "y/A.png", "y/b.tif"]);
    let discovered = discover_inputs(&[
        directory.prepare_path("x"),
        directory.prepare_path("y"),
        directory.prepare_path("x/a.png"),
    ])
    .unwrap();
    let mut file_names = OutputPathAllocator::default();
    let file_name = |input: &signals::Input| {
        file_names
            .assign_path(input.create_reader(PATCH_TRANSFORM).unwrap().layout())
            .to_str()
            .unwrap()
            .to_owned()
    };
    let names: Vec<_> = discovered.inputs.iter().map(file_name).collect();
    assert_eq!(names[..3], ["a.jpg.png", "a.jpg (2).png", "a.png"]);
    assert_eq!(names[4], "b.tif");
    assert_eq!(names.iter().map(|name| name.to_lowercase()).collect::<HashSet<_>>().len(), 6);
}
