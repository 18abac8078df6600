use std::iter;

use local_agent::signals::Dataset;
use local_agent::{Input, Matrix, Result};

use super::write_temp_file;

/// Maximum signal count of an input that `run_round_trip` reads. An image header can declare valid
/// dimensions that are slow to read.
const MAX_ROW_COUNT: usize = 10_000;

/// Parses `bytes` as an input file and returns whether it is accepted. The file has no extension,
/// so it is parsed as a table unless it has a known signature.
pub fn fuzz_input_file(bytes: &[u8]) -> bool {
    let (_directory, path) = write_temp_file("input", bytes);
    let is_dataset = Dataset::load_training_set(&path, None).is_ok();
    let Ok(input) = Input::open(&path) else { return is_dataset };
    is_dataset | run_round_trip(&input, None).is_ok() | run_round_trip(&input, Some(4)).is_ok()
}

fn run_round_trip(input: &Input, frame_length: Option<usize>) -> Result<()> {
    let transform = input.select_transform(4, frame_length)?;
    let row_count = input.count_signals(transform)?;
    if row_count <= MAX_ROW_COUNT {
        let reader = input.create_reader(transform)?;
        let mut rows = Matrix::<f64>::zeros(row_count, transform.get_signal_length());
        reader.read_rows(0, rows.values_mut())?;
        assert!(rows.values().iter().all(|value| value.is_finite()));
        reader
            .layout()
            .reconstruct_input(iter::once(Result::<_>::Ok(rows)))
            .expect("the rows must match the layout that produced them");
    }
    Ok(())
}
