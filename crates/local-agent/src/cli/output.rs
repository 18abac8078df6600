//! Prints command reports to stdout, as JSON or text, and diagnostics to stderr.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};
use time::UtcDateTime;

/// The output of a command. JSON mode prints `json_value`. Text mode prints `text`, or
/// `json_value` as a table if `text` is `None`.
pub struct CommandReport {
    json_value: Value,
    text: Option<String>,
}

impl CommandReport {
    /// Creates a report from `value`. Text mode prints an object as one line per field, and an
    /// array as a table.
    pub fn new(value: impl Serialize) -> Self {
        Self { json_value: serde_json::to_value(value).unwrap_or_default(), text: None }
    }

    /// Adds `path` to the report as the JSON field `output`.
    pub fn with_output_path(self, path: &Path) -> Self {
        self.with_field("output", json!(path.to_string_lossy()))
    }

    /// Adds `paths` to the report as the JSON field `files`.
    pub fn with_files(self, paths: &[PathBuf]) -> Self {
        self.with_field("files", paths.iter().map(|path| path.to_string_lossy()).collect())
    }

    /// Adds `input_count` and `skipped_count` as the JSON fields `inputs` and `skipped`.
    pub fn with_input_counts(self, input_count: usize, skipped_count: usize) -> Self {
        self.with_field("inputs", json!(input_count)).with_field("skipped", json!(skipped_count))
    }

    /// Sets the text that is printed instead of the fields in text mode.
    pub fn with_text(self, text: String) -> Self {
        Self { text: Some(text), ..self }
    }

    pub fn print_to_stdout(self, is_json: bool) -> io::Result<()> {
        let text = match self.text {
            _ if is_json => self.json_value.to_string(),
            Some(text) => text,
            None => format_table(convert_json_to_rows(&self.json_value)),
        };
        write_stdout(format!("{}\n", text.trim_end()).as_bytes())
    }

    fn with_field(mut self, name: &str, value: Value) -> Self {
        if let Value::Object(fields) = &mut self.json_value {
            fields.insert(name.into(), value);
        }
        self
    }
}

/// Writes `bytes` to stdout. Ignores `BrokenPipe`, so that piping into `head` is not an error.
pub fn write_stdout(bytes: &[u8]) -> io::Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Prints `message` to stderr as a single line. Write errors are ignored.
pub fn print_message(message: impl Display) {
    writeln!(io::stderr(), "{}", sanitize_text(&message.to_string())).ok();
}

/// Prints one message for each skipped directory entry.
pub fn report_skipped_paths(paths: &[PathBuf]) {
    for path in paths.iter().map(|path| path.display()) {
        print_message(format_args!("skipped {path}: it is hidden, or is not a supported input"));
    }
}

/// Replaces each control character in `text`, such as a newline in a file name, with a space.
pub fn sanitize_text(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Sanitizes the cells of `rows` and aligns them in columns.
pub fn format_table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows = Vec::from_iter(rows);
    let measure_column = |index| {
        rows.iter().filter_map(|row| row.get(index)).map(|cell: &String| cell.chars().count()).max()
    };
    let widths: Vec<usize> = (0..).map_while(measure_column).collect();
    let format_row = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  "));
        sanitize_text(&String::from_iter(cells)).trim_end().to_owned()
    };
    rows.iter().map(format_row).collect::<Vec<_>>().join("\n")
}

/// Converts the JSON report `value` to table rows. If `value` is an object, omits its array fields.
fn convert_json_to_rows(value: &Value) -> Vec<Vec<String>> {
    let format_name = |name: &String| name.replace('_', " ");
    match value {
        Value::Object(fields) => (fields.iter())
            .filter(|(_, value)| !value.is_array())
            .map(|field| vec![format_name(field.0), format_field(field)])
            .collect(),
        Value::Array(items) => {
            let objects = items.iter().filter_map(Value::as_object);
            let header = objects.clone().take(1).map(|item| item.keys().map(format_name).collect());
            header.chain(objects.map(|item| item.iter().map(format_field).collect())).collect()
        }
        other => vec![vec![format_json_value(other)]],
    }
}

/// Formats `value` as a table cell. If `name` ends in `_at`, `value` is a Unix timestamp in
/// seconds, and is formatted as a UTC date and time.
fn format_field((name, value): (&String, &Value)) -> String {
    let seconds = value.as_i64().filter(|_| name.ends_with("_at"));
    match seconds.and_then(|seconds| UtcDateTime::from_unix_timestamp(seconds).ok()) {
        Some(time) => format!("{} {:02}:{:02} UTC", time.date(), time.hour(), time.minute()),
        None => format_json_value(value),
    }
}

fn format_json_value(value: &Value) -> String {
    match (value, value.as_f64().filter(|_| value.is_f64())) {
        (Value::Null, _) => "-".into(),
        (Value::String(text), _) => text.clone(),
        (_, Some(number)) if number == 0.0 || (1e-2..1e7).contains(&number.abs()) => {
            format!("{number:.4}")
        }
        (_, Some(number)) => format!("{number:.3e}"),
        (other, None) => other.to_string(),
    }
}
