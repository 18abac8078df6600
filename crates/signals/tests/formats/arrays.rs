use std::fs::{self, File};
use std::io::Read;

use shared::linalg::{Matrix, Precision};
use shared::pursuit::Codes;
use signals::{Input, SignalTransform, read_matrix, write_matrix, write_sparse_codes};

use crate::{
    PATCH_TRANSFORM, TestDirectory, assert_error_contains, build_npy, parse_npy, read_all_rows,
    run_round_trip, write_file,
};

const ROW_TRANSFORM: SignalTransform = SignalTransform::Rows { signal_length: 3 };

#[test]
fn npy_reader_accepts_every_dtype_order_and_endianness() {
    type EncodeValueFn = fn(u8) -> Vec<u8>;
    macro_rules! little_endian {
        ($type:ty) => {
            |value| (value as $type).to_le_bytes().to_vec()
        };
    }
    let encode_f16: EncodeValueFn = |value| npyz::half::f16::from(value).to_le_bytes().to_vec();
    let types: [(&str, EncodeValueFn, Precision); 11] = [
        ("u1", |value| vec![value], Precision::F32),
        ("i1", little_endian!(i8), Precision::F32),
        ("u2", little_endian!(u16), Precision::F32),
        ("i2", little_endian!(i16), Precision::F32),
        ("f2", encode_f16, Precision::F32),
        ("f4", little_endian!(f32), Precision::F32),
        ("u4", little_endian!(u32), Precision::F64),
        ("i4", little_endian!(i32), Precision::F64),
        ("u8", little_endian!(u64), Precision::F64),
        ("i8", little_endian!(i64), Precision::F64),
        ("f8", little_endian!(f64), Precision::F64),
    ];
    let directory = TestDirectory::new();
    let expected = Matrix::new(vec![1.0, 2.0, 3.0, 4.0, 5.0, 100.0], 3).unwrap();
    for (code, encode_value, precision) in types {
        for (is_fortran_order, values) in
            [(false, [1, 2, 3, 4, 5, 100]), (true, [1, 4, 2, 5, 3, 100])]
        {
            for order in ['<', '>'] {
                let mut data = values.map(encode_value);
                data.iter_mut().filter(|_| order == '>').for_each(|bytes| bytes.reverse());
                let descr = format!("{order}{code}");
                let path = directory.create_file(
                    "a.npy",
                    build_npy(&descr, is_fortran_order, "(2, 3)", &data.concat()),
                );
                assert_eq!(read_matrix(&path).unwrap(), (expected.clone(), precision), "{descr}");
                let mut second = [0f32; 3];
                Input::open(&path)
                    .unwrap()
                    .create_reader(ROW_TRANSFORM)
                    .unwrap()
                    .read_rows(1, &mut second)
                    .unwrap();
                assert_eq!(second, [4.0, 5.0, 100.0], "{descr}");
            }
        }
    }
    let signed = directory.create_file("a.npy", build_npy(">i2", false, "(1, 1)", &[0xff, 0xfe]));
    assert_eq!(read_matrix(&signed).unwrap().0.values(), [-2.0]);
}

#[test]
fn npy_reader_accepts_every_numpy_header_variant() {
    let directory = TestDirectory::new();
    let values = [1.5_f64, -2.0, 3.0, 4.0, 5.0, 6.0];
    let expected = (Matrix::new(values.to_vec(), 3).unwrap(), Precision::F64);
    for descr in ["=f8", "f8", "|f8", "d", "float64"] {
        for shape in ["(2, 3)", "(2L, 3L)", "(2,3,)"] {
            let file = build_npy(descr, false, shape, bytemuck::cast_slice(&values));
            assert_eq!(
                read_matrix(&directory.create_file("a.npy", file)).unwrap(),
                expected,
                "{descr}"
            );
        }
    }
    let text = b"{\"shape\": (1, 1), \"fortran_order\": False, \"descr\": \"|u1\"}  \n";
    for version in [2, 3] {
        let file = [&b"\x93NUMPY"[..], &[version, 0, text.len() as u8, 0, 0, 0], text, &[7]];
        assert_eq!(
            read_matrix(&directory.create_file("a.npy", file.concat())).unwrap().0.values(),
            [7.0]
        );
    }
}

#[test]
fn npy_reader_rejects_integers_not_representable_in_f64() {
    let directory = TestDirectory::new();
    let read_value = |descr, value: i128| {
        let file = build_npy(descr, false, "(1, 1)", &value.to_le_bytes()[..8]);
        read_matrix(&directory.create_file("a.npy", file)).map(|(matrix, _)| matrix.values()[0])
    };
    for (descr, value) in [
        ("<i8", 1_700_000_000_000_000_100),
        ("<i8", -(1 << 53) - 1),
        ("<i8", i64::MAX.into()),
        ("<u8", u64::MAX.into()),
    ] {
        assert_error_contains(
            read_value(descr, value),
            &format!("f64 cannot hold the integer {value}"),
        );
    }
    for (descr, value) in [("<i8", 0), ("<i8", (1 << 53) - 1), ("<i8", -1 << 63), ("<u8", 3 << 62)]
    {
        assert_eq!(read_value(descr, value).unwrap() as i128, value);
    }
}

#[test]
fn large_array_round_trips_bit_exactly() {
    let directory = TestDirectory::new();
    let matrix = Matrix::from_fn(100_003, 3, |row, column| (row as f32).sqrt() - column as f32);
    let transposed = matrix.view().to_transposed();
    let file = build_npy("<f4", true, "(100003, 3)", bytemuck::cast_slice(transposed.values()));
    let input_path = directory.create_file("in.npy", file);
    let output_path = directory.prepare_path("out.npy");
    run_round_trip::<f32>(&input_path, ROW_TRANSFORM, &output_path).unwrap();
    assert!(parse_npy(&fs::read(output_path).unwrap()) == (vec![100_003, 3], matrix.into_values()));
}

#[test]
fn reader_reports_position_of_non_finite_value() {
    let directory = TestDirectory::new();
    for (value, expected_message) in
        [(f64::NAN, "NaN"), (f64::NEG_INFINITY, "infinite"), (1e300, "infinite, or too large")]
    {
        let matrix =
            Matrix::from_fn(5, 3, |row, column| if (row, column) == (3, 1) { value } else { 1.0 });
        write_file(&directory.prepare_path("a.npy"), |file| write_matrix(matrix.view(), file))
            .unwrap();
        for input in [
            Input::open(&directory.prepare_path("a.npy")).unwrap(),
            Input::from_rows(matrix.view()),
        ] {
            let read = input.create_reader(ROW_TRANSFORM).unwrap().read_rows(2, &mut [0f32; 9]);
            assert_error_contains(
                read,
                &format!("row 3, column 1 (counting from 0) is {expected_message}"),
            );
        }
    }
}

#[test]
fn npy_reader_rejects_invalid_headers() {
    let directory = TestDirectory::new();
    let nested = format!("{}1{}", "(".repeat(4000), ")".repeat(4000));
    let fields = "{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (1,), }\n";
    for (file, expected_message) in [
        (build_npy("<c8", false, "(1, 1)", &[0; 8]), "complex numbers are not supported"),
        (build_npy("<U1", false, "(1, 2)", &[0; 8]), "type '<U1'"),
        (build_npy("|O", false, "(1, 1)", &[0; 8]), "type '|O'"),
        (build_npy("<f4", false, "(1, 1, 2)", &[0; 8]), "3 dimensions"),
        (build_npy("<f4", false, "(0, 2)", &[]), "no values"),
        (build_npy("<f4", false, "(1000000000, 64)", &[0; 8]), "truncated"),
        (build_npy("<f4", false, "(1, 1)", &[0; 8]), "more than one array"),
        (build_npy("<f4", false, "(4294967296, 4294967296)", &[]), "header is corrupted"),
        (build_npy("<f4", false, &nested, &[]), "header is corrupted"),
        ([b"\x93NUMPY\x01\x00\x44\x00", fields.as_bytes()].concat(), "named fields"),
        (b"\x93NUMPY".to_vec(), "header is corrupted"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(), "length is 4294967295 bytes"),
        (b"\x93NUMPY\x04\x00\x01\x00\x00\x00{".to_vec(), "version 4.0 is not supported"),
        (build_npy("<f4", false, "(-1, 2)", &[]), "'shape' is missing or invalid"),
        (build_npy("<M8[ns]", false, "(1,)", &[0; 8]), "type '<M8[ns]'"),
        (Vec::new(), "is empty"),
    ] {
        assert_error_contains(Input::open(&directory.create_file("a.npy", file)), expected_message);
    }
}

#[test]
fn shape_mismatch_reports_actual_and_expected() {
    let matrix = Matrix::<f32>::zeros(2, 4);
    let input = Input::from_rows(matrix.view());
    assert_eq!(
        input.select_transform(8, None).unwrap(),
        SignalTransform::Rows { signal_length: 4 }
    );
    assert_error_contains(
        input.count_signals(ROW_TRANSFORM),
        "rows of 4 values, but the model is for rows of 3 values",
    );
    assert_error_contains(
        input.count_signals(PATCH_TRANSFORM),
        "the model is for images in upright 8×8 patches",
    );
    assert_error_contains(
        input.count_signals(SignalTransform::Frames { signal_length: 64 }),
        "transpose",
    );
    assert_error_contains(
        input.select_transform(8, Some(0)),
        "frame length must be between 2 and 4096, got 0",
    );
    let wide = Matrix::<f32>::zeros(1, 4097);
    assert_error_contains(
        Input::from_rows(wide.view()).select_transform(8, None),
        "between 1 and 4096, got 4097",
    );
    let reader = input.create_reader(SignalTransform::Rows { signal_length: 4 }).unwrap();
    assert_eq!(read_all_rows::<f32>(&reader), matrix);
    assert_error_contains(reader.read_rows(2, &mut [0f32; 4]), "not whole rows");
}

#[test]
fn codes_are_written_as_sorted_csr() {
    let directory = TestDirectory::new();
    let mut codes = Codes::default();
    codes.push([(4, 0.5f32), (1, -2.0)]);
    codes.push([]);
    codes.push([(0, 3.0)]);
    write_file(&directory.prepare_path("codes.npz"), |file| {
        write_sparse_codes(&codes, 6, &[], file)
    })
    .unwrap();
    let mut archive =
        zip::ZipArchive::new(File::open(directory.prepare_path("codes.npz")).unwrap()).unwrap();
    let mut read_member = |name: &str| {
        let mut bytes = Vec::new();
        archive.by_name(&format!("{name}.npy")).unwrap().read_to_end(&mut bytes).unwrap();
        bytes
    };
    assert_eq!(parse_npy(&read_member("format")), (vec![], vec![b"csr".to_vec()]));
    assert_eq!(parse_npy::<i64>(&read_member("shape")).1, [3, 6]);
    assert_eq!(parse_npy::<i32>(&read_member("indptr")).1, [0, 2, 2, 3]);
    assert_eq!(parse_npy::<i32>(&read_member("indices")).1, [1, 4, 0]);
    assert_eq!(parse_npy::<f32>(&read_member("data")).1, [-2.0, 0.5, 3.0]);
}
