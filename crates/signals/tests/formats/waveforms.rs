use std::fs;

use hound::{SampleFormat, WavSpec, WavWriter};
use shared::linalg::{Matrix, Precision};
use signals::{DecodedInput, Input, SignalTransform, read_matrix};

use crate::{
    TestDirectory, assert_error_contains, build_npy, generate_random_bytes, parse_npy,
    read_all_rows, read_layout_and_rows, run_round_trip, split_into_blocks, write_file,
};

const FRAME_TRANSFORM: SignalTransform = SignalTransform::Frames { signal_length: 64 };

fn write_wav(path: &std::path::Path, channels: u16, bits: u16, sample_format: SampleFormat) {
    let spec = WavSpec { channels, sample_rate: 360, bits_per_sample: bits, sample_format };
    let mut writer = WavWriter::create(path, spec).unwrap();
    for bytes in generate_random_bytes(4 * 1001 * usize::from(channels)).as_chunks::<4>().0 {
        let sample = i32::from_le_bytes(*bytes) >> (32 - bits);
        match sample_format {
            SampleFormat::Int => writer.write_sample(sample),
            SampleFormat::Float => writer.write_sample((sample >> 16) as f32 / 32768.0),
        }
        .unwrap();
    }
    writer.finalize().unwrap();
}

#[test]
fn wav_samples_round_trip_exactly() {
    let directory = TestDirectory::new();
    let input_path = directory.prepare_path("in.wav");
    let output_path = directory.prepare_path("out.wav");
    let formats = [8, 16, 24, 32].map(|bits| (bits, SampleFormat::Int));
    for (bits, format) in formats.into_iter().chain([(32, SampleFormat::Float)]) {
        for channels in [1, 2, 3] {
            write_wav(&input_path, channels, bits, format);
            assert_eq!(
                Input::open(&input_path).unwrap().select_transform(8, None).unwrap(),
                FRAME_TRANSFORM
            );
            run_round_trip::<f64>(&input_path, FRAME_TRANSFORM, &output_path).unwrap();
            let read_samples = |path| {
                let reader = hound::WavReader::open(path).unwrap();
                let spec = reader.spec();
                let values: Vec<f64> = match format {
                    SampleFormat::Int => {
                        reader.into_samples::<i32>().map(|value| value.unwrap().into()).collect()
                    }
                    SampleFormat::Float => {
                        reader.into_samples::<f32>().map(|value| value.unwrap().into()).collect()
                    }
                };
                (spec, values)
            };
            assert!(
                read_samples(&input_path) == read_samples(&output_path),
                "{bits} bits, {format:?}, {channels} channels"
            );
        }
    }
}

#[test]
fn writer_clips_samples_and_reader_rejects_truncated_wav() {
    let directory = TestDirectory::new();
    let path = directory.prepare_path("in.wav");
    write_wav(&path, 1, 16, SampleFormat::Int);
    let (layout, rows) = read_layout_and_rows::<f32>(&path, FRAME_TRANSFORM);
    assert_eq!(layout.get_full_scale(), Some(32768.0));
    let out_of_range = Matrix::from_fn(rows.row_count(), 64, |_, _| 1e6f32);
    write_file(&directory.prepare_path("out.wav"), |file| {
        layout.write_file(split_into_blocks(&out_of_range), file)
    })
    .unwrap();
    let written = hound::WavReader::open(directory.prepare_path("out.wav")).unwrap();
    assert!(written.into_samples::<i16>().all(|sample| sample.unwrap() == i16::MAX));

    let bytes = fs::read(&path).unwrap();
    for length in [20, 1000, bytes.len() - 2] {
        fs::write(&path, &bytes[..length]).unwrap();
        assert_error_contains(
            Input::open(&path).and_then(|input| input.create_reader(FRAME_TRANSFORM).map(drop)),
            "truncated",
        );
    }
}

#[test]
fn vector_is_read_as_waveform_and_preserves_shape() {
    let directory = TestDirectory::new();
    let samples = generate_random_bytes(130);
    let input_path = directory.create_file("in.npy", build_npy("|u1", false, "(130,)", &samples));
    let input = Input::open(&input_path).unwrap();
    assert_eq!(
        (input.select_transform(8, None).unwrap(), input.get_precision()),
        (FRAME_TRANSFORM, Precision::F32)
    );
    run_round_trip::<f32>(&input_path, FRAME_TRANSFORM, &directory.prepare_path("out.npy"))
        .unwrap();
    let (shape, values) = parse_npy::<f32>(&fs::read(directory.prepare_path("out.npy")).unwrap());
    assert_eq!(shape, [130]);
    assert!(
        values.iter().zip(samples).all(|(value, sample)| (value - f32::from(sample)).abs() < 1e-4)
    );
    assert_error_contains(
        run_round_trip::<f32>(&input_path, FRAME_TRANSFORM, &directory.prepare_path("out.wav")),
        "a numeric array",
    );
}

#[test]
fn frame_option_treats_columns_as_channels() {
    let directory = TestDirectory::new();
    let input_path = directory.create_file("leads.csv", "I,II\n1,10\n3,30\n5,20\n9,40\n");
    let transform = Input::open(&input_path).unwrap().select_transform(8, Some(2)).unwrap();
    let (layout, rows) = read_layout_and_rows::<f64>(&input_path, transform);
    assert_eq!(rows.values(), [-1.0, 1.0, -10.0, 10.0, -2.0, 2.0, -10.0, 10.0]);
    write_file(&directory.prepare_path("out.tsv"), |file| {
        layout.write_file(split_into_blocks(&rows), file)
    })
    .unwrap();
    assert!(
        fs::read_to_string(directory.prepare_path("out.tsv"))
            .unwrap()
            .starts_with("I\tII\n1.0\t10.0\n")
    );
    assert_eq!(
        read_matrix(&directory.prepare_path("out.tsv")).unwrap(),
        read_matrix(&input_path).unwrap()
    );
}

#[test]
fn constant_frame_is_zero_and_error_uses_input_units() {
    let constant = Matrix::from_fn(21, 1, |_, _| 0.1f64);
    let input = Input::from_rows(constant.view());
    let reader = input.create_reader(SignalTransform::Frames { signal_length: 7 }).unwrap();
    let mut rows = read_all_rows::<f64>(&reader);
    assert_eq!(rows.values(), [0.0; 21]);
    let DecodedInput::Waveform(exact) =
        reader.layout().reconstruct_input(split_into_blocks(&rows)).unwrap()
    else {
        panic!("expected a waveform")
    };
    assert_eq!(exact.samples, constant);
    rows.values_mut().fill(2.0);
    let error = reader
        .measure_mse(&reader.layout().reconstruct_input(split_into_blocks(&rows)).unwrap())
        .unwrap();
    assert!((error - 4.0).abs() < 1e-12);
}

#[test]
fn random_access_returns_same_frames_as_full_read() {
    let directory = TestDirectory::new();
    let samples = generate_random_bytes(3 * 70_001);
    let input_path =
        directory.create_file("in.npy", build_npy("|u1", false, "(70001, 3)", &samples));
    let input = Input::open(&input_path).unwrap();
    let reader = input.create_reader(FRAME_TRANSFORM).unwrap();
    let rows = read_all_rows::<f64>(&reader);
    for (index, row) in rows.iter_rows().enumerate().take(70_001 / 64 * 3) {
        let frame = samples[index / 3 * 192 + index % 3..].iter().step_by(3).take(64);
        let mean = frame.clone().map(|&sample| f64::from(sample)).sum::<f64>() / 64.0;
        assert!(frame.map(|&sample| f64::from(sample) - mean).eq(row.iter().copied()), "{index}");
    }
    for range in [0..1, 2..4, 1000..2501, rows.row_count() - 2..rows.row_count(), 5..5] {
        let mut partial_rows = vec![0.0; range.len() * 64];
        reader.read_rows(range.start, &mut partial_rows).unwrap();
        assert!(partial_rows == rows.view().slice_rows(range).values());
    }
    let single_rows = rows.iter_rows().map(|row| Ok(Matrix::new(row.to_vec(), 64)?));
    write_file(&directory.prepare_path("out.npy"), |file| {
        reader.layout().write_file(single_rows, file)
    })
    .unwrap();
    let (_, values) = parse_npy::<f64>(&fs::read(directory.prepare_path("out.npy")).unwrap());
    assert!(values.iter().map(|value| value.round() as u8).eq(samples));
}

#[test]
fn reader_reports_first_non_finite_sample() {
    let is_nan_row = |row| row == 150_000 || row == 290_000;
    let samples =
        Matrix::from_fn(300_000, 2, |row, _| if is_nan_row(row) { f32::NAN } else { 1.0 });
    let input = Input::from_rows(samples.view());
    assert_error_contains(
        input.create_reader(FRAME_TRANSFORM),
        "row 150000, column 0 (counting from 0) is NaN",
    );
}

#[test]
fn reader_rejects_file_modified_between_reads() {
    let directory = TestDirectory::new();
    let changes: [fn(&fs::File) -> std::io::Result<()>; 2] =
        [|file| file.set_len(500), |file| file.set_modified(std::time::UNIX_EPOCH)];
    for change in changes {
        write_wav(&directory.prepare_path("in.wav"), 2, 16, SampleFormat::Int);
        let vector = directory.create_file(
            "in.npy",
            build_npy("|u1", false, "(1000,)", &generate_random_bytes(1000)),
        );
        for path in [directory.prepare_path("in.wav"), vector] {
            let input = Input::open(&path).unwrap();
            let reader = input.create_reader(FRAME_TRANSFORM).unwrap();
            change(&fs::File::options().write(true).open(&path).unwrap()).unwrap();
            assert_error_contains(
                reader.read_rows(0, &mut [0f32; 64]),
                "changed while it was being read",
            );
        }
    }
}
