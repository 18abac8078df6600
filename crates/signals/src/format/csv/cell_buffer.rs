/// A list of strings in one allocation.
#[derive(Clone, Default)]
pub(super) struct CellBuffer {
    text: String,
    end_offsets: Vec<usize>,
}

impl CellBuffer {
    pub fn len(&self) -> usize {
        self.end_offsets.len()
    }

    /// Returns the size of `text` in bytes, plus one separator byte per cell.
    pub fn count_bytes(&self) -> usize {
        self.text.len() + self.end_offsets.len()
    }

    /// Returns the cell at `index`, or an empty string if `index` is out of range.
    pub fn get(&self, index: usize) -> &str {
        let Some(&end) = self.end_offsets.get(index) else { return "" };
        &self.text[index.checked_sub(1).map_or(0, |previous| self.end_offsets[previous])..end]
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn push(&mut self, cell: &str) {
        self.text.push_str(cell);
        self.end_offsets.push(self.text.len());
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.end_offsets.clear();
    }
}
