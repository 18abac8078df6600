use std::ops::Range;

/// The maximum plaintext size of one shuffle partition, in bytes.
pub const MAX_PARTITION_BYTES: usize = 64 << 20;

/// The assignment of the rows of a call's inputs to shuffle partitions.
///
/// Round-robin assignment determines *how many* rows each input contributes to each partition, so
/// partition sizes differ by at most 1 and each partition has rows of all inputs. An input
/// contributes consecutive rows, so it is read once, sequentially.
#[derive(Clone, Debug)]
pub struct ShufflePartitioning {
    /// The row offset of each input: input i has the rows `input_offsets[i]..input_offsets[i + 1]`.
    input_offsets: Vec<usize>,
    partition_count: usize,
}

impl ShufflePartitioning {
    /// Partitions inputs that have `row_counts` rows of `row_bytes` bytes each.
    pub fn new(row_counts: impl IntoIterator<Item = usize>, row_bytes: usize) -> Self {
        let mut input_offsets = vec![0];
        let mut total_rows = 0;
        for count in row_counts {
            total_rows = count.saturating_add(total_rows);
            input_offsets.push(total_rows);
        }
        let partition_count = total_rows.div_ceil((MAX_PARTITION_BYTES / row_bytes).max(1));
        Self { input_offsets, partition_count }
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub fn input_count(&self) -> usize {
        self.input_offsets.len() - 1
    }

    /// Returns the total number of rows of all inputs.
    pub fn row_count(&self) -> usize {
        self.input_offsets[self.input_count()]
    }

    /// Returns the row range of the input `index` in the concatenation of all inputs.
    pub fn get_input_range(&self, index: usize) -> Range<usize> {
        self.input_offsets[index]..self.input_offsets[index + 1]
    }

    /// Returns the row range of the partition `index` in the concatenation of all partitions.
    pub fn get_partition_range(&self, index: usize) -> Range<usize> {
        self.count_rows_before(self.row_count(), index)
            ..self.count_rows_before(self.row_count(), index + 1)
    }

    /// Yields each input's row range in the partition `index`, relative to that input's first row.
    /// The unshuffled partition is the concatenation of these ranges.
    pub fn iter_input_ranges(&self, index: usize) -> impl Iterator<Item = Range<usize>> + '_ {
        self.input_offsets.windows(2).map(move |offsets| {
            let count_before = |index| {
                self.count_rows_before(offsets[1], index)
                    - self.count_rows_before(offsets[0], index)
            };
            count_before(index)..count_before(index + 1)
        })
    }

    /// Returns the number of rows in `0..row_count` that are assigned to the partitions `0..index`.
    fn count_rows_before(&self, row_count: usize, index: usize) -> usize {
        row_count / self.partition_count * index + (row_count % self.partition_count).min(index)
    }
}
