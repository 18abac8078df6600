use std::fs;

use shared::linalg::Matrix;
use signals::{Dataset, Input, SignalTransform, align_columns, read_matrix};

use crate::{TestDirectory, assert_error_contains, read_layout_and_rows, run_round_trip};

fn parse_table(contents: impl AsRef<[u8]>) -> signals::Result<Matrix<f64>> {
    read_matrix(&TestDirectory::new().create_file("table.csv", contents)).map(|(matrix, _)| matrix)
}

#[test]
fn csv_dialects_parse_to_same_matrix() {
    let expected = Matrix::new(vec![1.5, -2.0, 1234.5, 0.25, 5.0, 6e-3], 3).unwrap();
    for text in [
        "1.5,-2,1234.5\n0.25,5,6e-3\n",
        "a,b,c\n1.5,-2,1234.5\n0.25,5,0.006",
        "BMI,P1,c\r\n1.5,-2,1234.5\r\n0.25,5,0.006\r\n\r\n",
        "\u{feff}1.5,-2,1234.5\r0.25,5,0.006\r",
        "a;b;c\n1,5;-2;1234,5\n0,25;5;6E-03\n",
        "sep=;\na;b;c;\n1,5;−2;1.234,5;\n;;;\n0,25;5;0,006;\n",
        "P1\tP2\tP3\n1,5\t-2\t1\u{a0}234,5\n0,25\t+5\t0,006\n",
        "\"1.5\",\"-2\",\"1,234.5\"\n\"0.25\",\"5\",\"0.006\"\n",
        "\"1,5\",-2,\"1234,5\"\n\"0,25\",5,\"0,006\"\n",
        "Run 12 of 2024\nRate,360\n\na,b,c\n-,mV,-\n1.5, -2, 1234.5\n   \n0.25, 5, 0.006\n",
        "a,b,c\n-,-,-\n1.5,-2,1234.5\n0.25,5,0.006\n",
        "Results,,,\n,,,\na,,b,c\n1.5,,-2,1234.5\n0.25,,5,0.006\n",
        "# a b c\n  1.5  -2.0 1234.5\n# pause\n 0.25   5.0  0.006\n",
        ",a,b,c\n0,1.5,-2,1234.5\n1,0.25,5,0.006\n",
        ",a,b,c\n73,1.5,-2,1234.5\n8,0.25,5,0.006\n",
        ",0,1,2\n0,1.5,-2,1234.5\n1,0.25,5,0.006\n",
        "\"\",\"a\",\"b\",\"c\"\n\"first\",1.5,-2,1234.5\n\"second\",0.25,5,0.006\n",
        // A quote in a comment does not start a quoted cell.
        "1.5 -2 1234.5\n# 2\" hose, \"B\n0.25 5 0.006\n",
        "a,b,c\n1.5,-2,1234.5\n#hose,\"B\n0.25,5,0.006\n",
        "#comment\n#rate 360 2024 1000 10000\n1.5,-2,1234.5\n#9,9,9\n####\n0.25,5,0.006\n",
        "#a,b,c\n1.5,-2,1234.5\n0.25,5,0.006\n",
        // These tables have index columns from `pandas.concat`, a `MultiIndex` and R's
        // `write.table`.
        ",a,b,c\n0,1.5,-2,1234.5\n0,0.25,5,0.006\n",
        ",,a,b,c\nx,0,1.5,-2,1234.5\nx,1,0.25,5,0.006\n",
        ",400,410,420\n0,1.5,-2,1234.5\n1,0.25,5,0.006\n",
        "\"a\" \"b\" \"c\"\n\"1\" 1.5 -2 1234.5\n\"2\" 0.25 5 0.006\n",
        "a,b,c\nfirst,1.5,-2,1234.5\nsecond,0.25,5,0.006\n",
        // These tables have headers that contain numeric cells.
        "Time,1,2\n1.5,-2,1234.5\n0.25,5,0.006\n",
        "x-axis,1,2\nsecond,Volt,Volt\n1.5,-2,1234.5\n0.25,5,0.006\n",
        "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-6e-3,1e-5\n1.5,-2,1234.5,\n0.25,5,0.006,\n",
        "\"a\n(mV)\",b,c\n1.5,-2,1234.5\n0.25,5,0.006\n",
    ] {
        assert_eq!(
            parse_table(text).map_err(|error| error.to_string()),
            Ok(expected.clone()),
            "{text:?}"
        );
    }
    let unicode_text = "\u{feff}µ\tb\tc\r\n1.5\t-2\t1234.5\r\n0.25\t5\t0.006\r\n".encode_utf16();
    assert_eq!(
        parse_table(unicode_text.flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap(),
        expected
    );
}

#[test]
fn parser_infers_decimal_separator_from_other_lines() {
    for (text, columns, values) in [
        ("x,y\n1,25\n3,5\n", 2, &[1.0, 25.0, 3.0, 5.0][..]),
        ("1,25\n3,-5\n", 2, &[1.0, 25.0, 3.0, -5.0]),
        ("100,200,300\n", 3, &[100.0, 200.0, 300.0]),
        ("1,25\n-0,5\n", 1, &[1.25, -0.5]),
        ("mV\n1,25\n3\n", 1, &[1.25, 3.0]),
        ("1,234;5\n0,5;6\n", 2, &[1.234, 5.0, 0.5, 6.0]),
        ("1.234;5\n0,5;6\n", 2, &[1234.0, 5.0, 0.5, 6.0]),
        ("1,234\t5\n0.5\t6\n", 2, &[1234.0, 5.0, 0.5, 6.0]),
        ("1.234\n5.678\n", 1, &[1.234, 5.678]),
        ("x,y\n9007199254740994,1.7e18\n", 2, &[9007199254740994.0, 1.7e18]),
        ("0,1,2\n3,4,5\n", 3, &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]),
    ] {
        let expected = Matrix::new(values.to_vec(), columns).unwrap();
        assert_eq!(parse_table(text).map_err(|error| error.to_string()), Ok(expected), "{text:?}");
    }
}

#[test]
fn parser_reports_ambiguous_or_invalid_cells() {
    for (text, expected_message) in [
        ("1,25\n3,5\n", "line 1: \"1,25\" may be two columns or one number"),
        ("a;b\n1,234;5\n", "line 2: \"1,234\" may mean 1234 or 1.234"),
        ("a;b\n5;1.234\n", "line 2: \"1.234\" may mean 1.234 or 1234"),
        ("0,1,2\n0.5,1.5,2.5\n", "may be a header or a row"),
        ("a;b\n0.5;1\n0,5;2\n", "line 3, column 1 (\"a\") holds \"0,5\", but earlier numbers"),
        ("a,b\r\n\r\n1,2\r\n3,NaN\r\n", "line 4, column 2 (\"b\") holds \"NaN\""),
        ("1.5,n/a\n1,2\n3,4\n", "line 1, column 2 holds \"n/a\""),
        ("#DIV/0!\n1\n3\n", "line 1, column 1 holds \"#DIV/0!\""),
        ("a,b,c\n1,,\n1,2,3\n4,5,6\n", "line 2, column 2 (\"b\") is empty"),
        ("a,b,c\n1.5,lost,lost\n1,2,3\n4,5,6\n", "line 2, column 2 (\"b\") holds \"lost\""),
        ("a,b\n1,2\n#N/A,4\n5,6\n", "line 3, column 1 (\"a\") holds \"#N/A\""),
        ("a,b\n-,-\n-,-\n1,2\n", "line 3, column 1 (\"a\") holds \"-\""),
        ("a,b\n1,2\n3\n5,6\n", "line 3, column 2 (\"b\") is empty"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4, column 3 holds \"7\", where other rows have nothing"),
        ("a,b\n1,2\n3,4\nTotal,6\n", "line 4, column 1 (\"a\") holds \"Total\""),
        ("day,b\n2024-01-01,2\n", "column 1 (\"day\") holds the text \"2024-01-01\""),
        ("1.5\n(2.5)\n(3.5)\n", "line 2, column 1 holds \"(2.5)\""),
        ("a,b\n1.5,1\n2.5-,2\n3.5-,3\n", "line 3, column 1 (\"a\") holds the text \"2.5-\""),
        ("－０．５\n1\n2\n", "line 1, column 1 holds"),
        ("mV\n1\n\"\"\n2\n", "line 3, column 1 (\"mV\") is empty"),
        ("1.5,n/a\n# pause\n1,2\n3,4\n", "line 1, column 2 holds \"n/a\""),
        ("a,b\n1,2\n3,\"4\n5,6\n", "line 3: a quote is not closed"),
        ("\"Run 12\n1.5,2\n3,4\n", "line 1: a quote is not closed"),
        ("a,b,note\n1,2,\"hose\n3,4,x\n5,6,2\"\n7,8,y\n", "line 2: a quote is not closed"),
        ("a,b\n1,9007199254740993\n", "\"9007199254740993\", an integer that f64 cannot hold"),
        ("a\n-1700000000000000100\n", "an integer that f64 cannot hold"),
        ("mV\n1,25\n3,5\n", "may be two columns or one number"),
        ("a,b\n", "no table of numbers"),
        ("", "no table of numbers"),
    ] {
        assert_error_contains(parse_table(text), expected_message);
    }
    assert_error_contains(parse_table(b"\xb5V,b\n1,2\n"), "save the file as CSV UTF-8");
}

#[test]
fn round_trip_escapes_headers_and_preserves_values() {
    let directory = TestDirectory::new();
    let input_path = directory.create_file("in.csv", "=1+1;@b;c\n0,1;-3;1e-300\n");
    run_round_trip::<f64>(
        &input_path,
        SignalTransform::Rows { signal_length: 3 },
        &directory.prepare_path("out.csv"),
    )
    .unwrap();
    let written = fs::read_to_string(directory.prepare_path("out.csv")).unwrap();
    assert_eq!(written, "'=1+1,'@b,c\n0.1,-3.0,1e-300\n");
}

fn read_samples(text: &str, label_column: Option<&str>) -> signals::Result<Dataset> {
    Dataset::load_training_set(&TestDirectory::new().create_file("table.csv", text), label_column)
}

fn get_labels(dataset: Dataset) -> Vec<String> {
    dataset.labels.into_iter().flatten().collect()
}

#[test]
fn labels_are_read_from_text_or_named_column() {
    let dataset = read_samples("x,Kind,y\n1,\"oak, red\",2\n3,7,4\n5,ash,6\n", None).unwrap();
    assert_eq!(dataset.rows.values(), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    assert_eq!(get_labels(dataset), ["oak, red", "7", "ash"]);

    let numeric = "x,Kind,y\n1,0,2\n3,1,4\n";
    assert_eq!(get_labels(read_samples(numeric, Some("kind")).unwrap()), ["0", "1"]);
    assert_error_contains(read_samples(numeric, None), "no column holds text");
    assert_error_contains(read_samples("1,a,b\n", None), "column 2 and column 3 both hold text");

    let dated = read_samples("day,x,kind\n2024-01-01,1,a\n2024-01-02,2,b\n", None).unwrap();
    assert_eq!(dated.ignored_columns, ["day"]);
    assert_eq!(get_labels(dated), ["a", "b"]);
    assert_error_contains(read_samples("a,1.5,2\nb,3,4\n#c,NA,5\n", None), "line 3, column 2");
    assert_eq!(get_labels(read_samples("#1,0.5,2\n#2,1.5,3\n", None).unwrap()), ["#1", "#2"]);
}

#[test]
fn labeled_table_accepts_numeric_feature_names() {
    let read_labels = |text: &str| get_labels(read_samples(text, None).unwrap());
    assert_eq!(read_labels("0,1,2,Label\n0.5,1,2,a\n3,2,1,b\n"), ["a", "b"]);
    assert_eq!(read_labels("400,410,420,species\n0.5,1,2,a\n3,2,1,b\n"), ["a", "b"]);
    assert_eq!(read_labels("0,1,2,target\n0.5,1,2,7\n3,2,1,8\n"), ["7", "8"]);
    assert_eq!(read_labels("0,1,2,target\n0.5,1,2,a\n3,2,1,target\n"), ["target", "a", "target"]);
}

#[test]
fn last_line_determines_decimal_separator_or_is_reported_in_error() {
    const LINES: usize = 20_000;
    let build_long_table =
        |last_line: &str| format!("\u{feff}µ;b\r\n{}{last_line}", "1.234;−5\r\n".repeat(LINES));
    let encode_utf16 =
        |text: &str| text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>();
    for (last_line, first_value) in [("0,5;6", 1234.0), ("0.5;6", 1.234)] {
        let values = [[first_value, -5.0].repeat(LINES), vec![0.5, 6.0]].concat();
        assert!(
            parse_table(build_long_table(last_line)).unwrap().values() == values,
            "{last_line}"
        );
        assert!(
            parse_table(encode_utf16(&build_long_table(last_line))).unwrap().values() == values,
            "{last_line}"
        );
    }
    assert_error_contains(parse_table(build_long_table("")), "line 2: \"1.234\" may mean");
    assert_error_contains(
        parse_table(encode_utf16(&build_long_table("\r\n0,5;x"))),
        "line 20003, column 2 (\"b\") holds \"x\"",
    );
    assert_error_contains(parse_table(b"a,b\n1,2\n3,4\n5,6\xe2\x88"), "line 4, column 2");
}

/// Formats the leading cells of a row, given the row index.
type FormatPrefixFn = fn(usize) -> String;

/// Builds a table of `row_count` rows, with the first columns from `format_prefix` and a last
/// column of noise.
fn build_table(header: &str, row_count: usize, format_prefix: impl Fn(usize) -> String) -> String {
    let format_row = |row| format!("{},{}.5\n", format_prefix(row), row * row % 7);
    format!("{header}{}", (0..row_count).map(format_row).collect::<String>())
}

fn list_carried_columns(text: &str) -> signals::Result<String> {
    let directory = TestDirectory::new();
    let report = Input::open(&directory.create_file("table.csv", text))?.report_columns()?;
    Ok(report.carried.join(" ").replace('"', ""))
}

#[test]
fn only_time_index_and_text_columns_are_carried() {
    let unordered: FormatPrefixFn = |row| (row * 37 % 101).to_string();
    let irregular: FormatPrefixFn = |row| format!("{}.25", row * row);
    let cases: &[(&str, FormatPrefixFn, &str)] = &[
        ("Time (s),ax\n", unordered, "Time (s)"),
        ("timestamp_ms,ax\n", unordered, "timestamp_ms"),
        ("id,ax\n", unordered, "id"),
        ("Unnamed: 0,ax\n", unordered, "Unnamed: 0"),
        ("#,ax\n", unordered, "#"),
        (",ax\n", unordered, "column 1"),
        ("ax\n", |row| (row % 100).to_string(), "column 1"),
        ("\"ax\"\n", |row| format!("\"{}\"", row % 100), "column 1"),
        ("t,ax\n", irregular, "t"),
        ("elapsedMillis,ax\n", irregular, "elapsedMillis"),
        ("sample,ax\n", |row| (row % 50).to_string(), "sample"),
        ("when,ax\n", |row| format!("1 Jan 2024 12:{:02}", row % 60), "when"),
        ("site,ax\n", |_| "north".into(), "site"),
        ("", |row| format!("{}", 1_700_000_000 + row / 100), "column 1"),
        ("", |row| format!("{}", 1_700_000_000_000_000_001 + row * row), "column 1"),
        ("", |row| format!("{:.3}", row as f64 / 360.0), "column 1"),
        ("", |row| format!("{row},{:.2}", row as f64 / 100.0), "column 1 column 2"),
        // These tables have counter columns, including counters that reset or accompany a time
        // column.
        ("time,RECORD,ax\n", |row| format!("{row},{row}"), "time RECORD"),
        ("Scan,Time,ax\n", |row| format!("{},12:{:02}", row + 1, row % 60), "Scan Time"),
        ("Nr.,Zeit,ax\n", |row| format!("{},{row}.5", 2 * row), "Nr. Zeit"),
        (",X,time,ax\n", |row| format!("{row},{row},{row}.5"), "column 1 X time"),
        ("ay,X,ax\n", |row| format!("{},{}", row * 37 % 101, row % 200 + 1), "X"),
        ("", |row| format!("{row},12:{:02}", row % 60), "column 1 column 2"),
        ("", |row| format!("{},0.5", row % 50), "column 1"),
        ("", |row| format!("{:.2}", (row % 200) as f64 / 100.0), "column 1"),
        ("date,elapsed,ax\n", |row| format!("2024-03-01,{}", row * row), "date elapsed"),
        ("time,sample,ax\n", |row| format!("{row},{}", 4 * row), "time sample"),
        ("step,ax\n", |row| (row * row).to_string(), "step"),
        // These tables have text columns whose cells resemble numbers.
        ("note,ax\n", |row| if row < 250 { "NA" } else { "walk" }.into(), "note"),
        ("ay,ax\n", |row| if row < 250 { "NA" } else { "1.5" }.into(), "rejected"),
        ("session,ax\n", |row| format!("{:08x}", row * 2_654_435_761 % (1 << 32)), "session"),
        ("mac,ax\n", |row| format!("3fa{}bc", row % 10), "mac"),
        // These signal columns have a name or initial values that resemble a time or index column.
        ("t,ax\n", unordered, ""),
        ("T,ax\n", irregular, ""),
        ("reaction_time,ax\n", unordered, ""),
        ("Id,ax\n", |row| format!("{}.5", row * 37 % 101), ""),
        ("step,ax\n", |row| (row / 10 % 2).to_string(), ""),
        ("", |row| format!("{:.6}", (row as f64 / 300.0).sin()), ""),
        ("time,ramp,ax\n", |row| format!("{row},{}", 2 * row), "time"),
        ("time,step_input,ax\n", |row| format!("{row},{}", u8::from(row > 50)), "time"),
        ("t,step_input,ax\n", |row| format!("{row},{}", u8::from(row > 50)), "t"),
        ("time,Sample 1,Sample 2\n", |row| format!("{row},{row}.5"), "time"),
        ("time,Day 1,Day 2\n", |row| format!("{row},{}", 1.0 / (row + 1) as f64), "time"),
        ("load,ax\n", |row| format!("{row} kg"), "rejected"),
    ];
    for &(header, format_prefix, expected) in cases {
        let carried = list_carried_columns(&build_table(header, 600, format_prefix));
        let carried = carried.unwrap_or("rejected".into());
        assert_eq!(carried, expected, "{header:?} {}", format_prefix(1));
    }
    assert_error_contains(
        list_carried_columns("time,ax\n0,1.5\n1,2\nTotal,3.5\n"),
        "line 4, column 1",
    );
    assert_error_contains(
        list_carried_columns("time\n0\n1\n"),
        "every column is a time, an index, text or the labels",
    );
}

#[test]
fn carried_cells_round_trip_exactly() {
    const CELLS: [&str; 14] = [
        "0.10",
        "007",
        "-0.0",
        "1e-05",
        "1700000000000000001",
        "123456789012345678901234567890123456789012345",
        "2024-01-01T00:00:00+01:00",
        "-1 days +23:00:00",
        "",
        "NaT",
        "\"1 Jan, 2024\"",
        "\"two\nlines \"\"2\"\"\"",
        "\"#1\"",
        "１２時",
    ];
    let directory = TestDirectory::new();
    // The row count exceeds `MAX_BLOCK_ROWS`, so the carried column has several blocks.
    let get_cell = |row: usize| match row % 5000 {
        index @ ..14 if row > 200 => CELLS[index].into(),
        _ => format!("{:?}", row as f64 * 0.1),
    };
    let text = build_table(",ax\n", 70_000, get_cell);
    let output = directory.prepare_path("out.csv");
    run_round_trip::<f64>(
        &directory.create_file("in.csv", &text),
        SignalTransform::Rows { signal_length: 1 },
        &output,
    )
    .unwrap();
    assert!(fs::read_to_string(&output).unwrap() == text);

    let input = directory.create_file("in.csv", "time;ax;note\n0,10;1,5;=1+1\n0,20;2;\n");
    run_round_trip::<f64>(&input, SignalTransform::Rows { signal_length: 1 }, &output).unwrap();
    assert_eq!(fs::read_to_string(&output).unwrap(), "time,ax,note\n0.10,1.5,'=1+1\n0.20,2.0,\n");
}

#[test]
fn uniform_time_column_serializes_compactly_in_any_notation() {
    const ROW_COUNT: usize = 20_000;
    fn format_numpy_float(row: usize) -> String {
        let text = format!("{:.18e}", row as f64 / 360.0);
        let (mantissa, exponent) = text.split_once('e').unwrap();
        format!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap())
    }
    let cases: [(FormatPrefixFn, f64); 6] = [
        (|row| row.to_string(), 0.1),
        (|row| format!("{:.4}", row as f64 / 360.0), 0.2),
        (|row| (row as f64 / 100.0).to_string(), 0.1),
        (|row| format!("2024-01-01T{:02}:{:02}:{:02}Z", row / 3600, row / 60 % 60, row % 60), 0.2),
        (|row| format!("{:?}", row as f64 / 360.0), 2.0),
        (format_numpy_float, 2.0),
    ];
    let directory = TestDirectory::new();
    for (format_time, max_bits_per_row) in cases {
        let text = build_table("time,ax\n", ROW_COUNT, format_time);
        let input = directory.create_file("in.csv", &text);
        let (layout, _) =
            read_layout_and_rows::<f64>(&input, SignalTransform::Rows { signal_length: 1 });
        let bits = 8.0 * postcard::to_vec(&layout).unwrap().len() as f64 / ROW_COUNT as f64;
        assert!(bits < max_bits_per_row, "{}: {bits} bits per row", format_time(1));
        run_round_trip::<f64>(
            &input,
            SignalTransform::Rows { signal_length: 1 },
            &directory.prepare_path("out.csv"),
        )
        .unwrap();
        assert!(
            fs::read_to_string(directory.prepare_path("out.csv")).unwrap() == text,
            "{}",
            format_time(1)
        );
    }
}

/// Opens `text` as a table, and selects `columns` as its signal columns if `columns` is non-empty.
fn open_table(
    directory: &TestDirectory,
    name: &str,
    text: &str,
    columns: &[&str],
) -> Input<'static> {
    let mut input = Input::open(&directory.create_file(name, text)).unwrap();
    let columns: Vec<_> = columns.iter().map(|&name| name.to_owned()).collect();
    if !columns.is_empty() {
        input.select_columns(&columns).unwrap();
    }
    input
}

/// Selects `columns` in the table `first`, matches the table `second` to that selection, and
/// returns the first row of `second`.
fn match_first_row(first: &str, columns: &[&str], second: &str) -> signals::Result<Vec<f64>> {
    let directory = TestDirectory::new();
    let inputs = [
        open_table(&directory, "1.csv", first, columns),
        open_table(&directory, "2.csv", second, &[]),
    ];
    let (inputs, schema) = align_columns(&inputs, None)?;
    let mut row = vec![0.0; schema.get_names().len()];
    inputs[1]
        .create_reader(SignalTransform::Rows { signal_length: row.len() })?
        .read_rows(0, &mut row)?;
    Ok(row)
}

#[test]
fn column_names_are_read_from_last_non_unit_header_line() {
    let directory = TestDirectory::new();
    for (header, expected) in [
        ("Operator,Smith,Lab\nx,y,z\n", "x|y|z"),
        ("Operator,Smith,Lab\nA,B,C\n", "A|B|C"),
        ("Operator,Smith,Lab\nx,y,z\nmV,m/s,°C\n", "x|y|z"),
        ("x,y,z\n(a),(b),(c)\n", "x|y|z"),
        ("x,y,z\ncounts,counts,counts\n", "x|y|z"),
        ("Length,Analog:400,\nSource,CH1,CH2\nx,y,z\n", "x|y|z"),
        (",acc,gyro\n,x,y\n", "acc x|gyro y"),
        ("acc,acc,gyro\nx,y,x\n", "acc x|acc y|gyro x"),
        ("time,acc,acc\n,x,y\n", "acc x|acc y"),
        ("\"Title\"\n\"#\",\"x\",\"y\",\"End Of File\"\n", "x|y"),
    ] {
        let text = format!("{header}1,2.5,3.5\n2,0.5,1.5\n");
        let (_, schema) =
            align_columns(&[open_table(&directory, "in.csv", &text, &[])], None).unwrap();
        assert_eq!(schema.get_names().join("|"), expected, "{header:?}");
    }
    let inputs = [1, 2].map(|run| {
        open_table(
            &directory,
            &format!("{run}.txt"),
            &format!("# run {run}\n0.5 1.5\n2.5 1\n"),
            &[],
        )
    });
    assert!(align_columns(&inputs, None).unwrap().1.get_names().is_empty());
}

#[test]
fn columns_match_with_metadata_lines_and_multilevel_headers() {
    let row = match_first_row("Operator,Smith\nx,y\n1.5,2\n", &[], "Operator,Smith\ny,x\n2,1.5\n");
    assert_eq!(row.unwrap(), [1.5, 2.0]);
    let first = ",acc,acc,gyro,gyro\n,x,y,x,y\n0,1.5,2,3,4\n";
    let second = ",acc,acc,gyro,gyro\n,y,x,y,x\n0,2,1.5,4,3\n";
    assert_eq!(match_first_row(first, &[], second).unwrap(), [1.5, 2.0, 3.0, 4.0]);
}

#[test]
fn duplicate_column_names_match_by_index_or_are_rejected() {
    let table = "time,V,V,V\n0,1.5,2.5,3.5\n";
    let reordered = "V,V,V,time\n1.5,2.5,3.5,0\n";
    assert_eq!(match_first_row(table, &["3", "4"], table).unwrap(), [2.5, 3.5]);
    assert_eq!(match_first_row(table, &["4", "2", "3"], reordered).unwrap(), [3.5, 1.5, 2.5]);
    assert_error_contains(
        match_first_row(table, &["3", "4"], reordered),
        "several columns are named \"V\"",
    );
    let directory = TestDirectory::new();
    let selected = open_table(&directory, "in.csv", table, &[]).select_columns(&["V".into()]);
    assert_error_contains(selected, "several columns are named \"V\"");
}

#[test]
fn sparse_numeric_column_is_carried_only_with_known_schema() {
    let sparse = "x,y,gps\n1.5,2,7\n2.5,3,\n3.5,4,\n";
    assert_eq!(match_first_row("x,y\n1.5,2\n", &[], sparse).unwrap(), [1.5, 2.0]);
    assert_error_contains(match_first_row(sparse, &[], sparse), "where other rows have nothing");
}

#[test]
fn first_row_with_id_is_not_parsed_as_header() {
    let dataset = read_samples("S000,25,170\nS001,26,170.4\nS002,27,170.6\n", None).unwrap();
    assert_eq!(get_labels(dataset), ["S000", "S001", "S002"]);
}
