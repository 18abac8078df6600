use std::path::{Component, Path};

use shared::linalg::Matrix;
use signals::{Image, InputLayout, SignalTransform};

use crate::{
    PATCH_TRANSFORM, TestDirectory, assert_error_contains, generate_random_bytes,
    read_layout_and_rows, split_into_blocks, write_file,
};

fn build_sample_layouts() -> [InputLayout; 3] {
    let directory = TestDirectory::new();
    let pixels: Vec<_> = generate_random_bytes(90).into_iter().map(f32::from).collect();
    write_file(&directory.prepare_path("a.png"), |file| {
        Image::from_gray(9, 10, &pixels).write_file(file)
    })
    .unwrap();
    let table = directory.create_file("a.csv", "time,x,y\n0.5,0.1,2\n1,3,4\n1.5,5,6\n");
    [
        read_layout_and_rows::<f32>(&directory.prepare_path("a.png"), PATCH_TRANSFORM).0,
        read_layout_and_rows::<f32>(&table, SignalTransform::Frames { signal_length: 2 }).0,
        read_layout_and_rows::<f32>(&table, SignalTransform::Rows { signal_length: 2 }).0,
    ]
}

#[test]
fn mutated_layout_is_rejected_or_reconstructs_safely() {
    let directory = TestDirectory::new();
    for layout in build_sample_layouts() {
        let stored = postcard::to_vec(&layout).unwrap();
        for (index, byte) in
            (0..stored.len()).flat_map(|index| [0, 1, 2, 47, 127, 255].map(|byte| (index, byte)))
        {
            let mut mutated = stored.clone();
            mutated[index] = byte;
            let Ok(layout) = postcard::from_bytes::<InputLayout>(&mutated) else { continue };
            let rows = Matrix::<f32>::zeros(
                layout.count_signals(),
                layout.get_transform().get_signal_length(),
            );
            layout.reconstruct_input(split_into_blocks(&rows)).unwrap();
            // Corruption of a carried column is detected only when the column is written.
            write_file(&directory.prepare_path("out.csv"), |file| {
                layout.write_file(split_into_blocks(&rows), file)
            })
            .ok();
            assert!(
                layout
                    .build_file_name()
                    .components()
                    .all(|part| matches!(part, Component::Normal(_)))
            );
        }
    }
}

#[test]
fn file_name_prevents_path_traversal() {
    let [image, ..] = build_sample_layouts();
    let mut stored = serde_json::to_value(image).unwrap();
    stored["name"] = "/../up/..\\C:x.png".into();
    let layout: InputLayout = serde_json::from_value(stored).unwrap();
    assert_eq!(layout.build_file_name(), Path::new("up/.._C_x.png"));
}

#[test]
fn row_count_mismatch_leaves_no_output_file() {
    let directory = TestDirectory::new();
    for layout in build_sample_layouts() {
        for count in [layout.count_signals() - 1, layout.count_signals() + 1] {
            let rows = Matrix::<f32>::zeros(count, layout.get_transform().get_signal_length());
            assert_error_contains(
                write_file(&directory.prepare_path("out.npy"), |file| {
                    layout.write_file(split_into_blocks(&rows), file)
                }),
                "is corrupted",
            );
            assert!(!directory.prepare_path("out.npy").exists());
        }
        assert_error_contains(
            layout.check_transform(SignalTransform::Rows { signal_length: 9 }),
            "the model is for rows of 9",
        );
    }
}

#[test]
fn patch_mean_serializes_to_at_most_three_bytes() {
    let pixels: Vec<_> = generate_random_bytes(256 * 256).into_iter().map(f32::from).collect();
    let input = signals::Input::from_image(Image::from_gray(256, 256, &pixels));
    let stored = postcard::to_vec(input.create_reader(PATCH_TRANSFORM).unwrap().layout()).unwrap();
    assert!(stored.len() < 3 * 1024, "{}", stored.len());
}
