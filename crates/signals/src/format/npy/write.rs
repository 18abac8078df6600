use std::io::{self, Write};

use bytemuck::{Pod, cast_slice};

use super::SIGNATURE;

/// Writes the header of a C-ordered, native-endian `.npy` array of `S`. `type_code` is NumPy's
/// character for the kind of `S`, such as `f`. The caller appends the raw values.
pub fn write_header<S>(sink: &mut impl Write, type_code: char, shape: &[usize]) -> io::Result<()> {
    let order = if cfg!(target_endian = "little") { '<' } else { '>' };
    let size = size_of::<S>();
    let shape: String = shape.iter().map(|length| format!("{length},")).collect();
    let text = format!(
        "{{'descr': '{order}{type_code}{size}', 'fortran_order': False, 'shape': ({shape})}}"
    );
    let text_offset = SIGNATURE.len() + 4;
    let width = (text_offset + text.len() + 1).next_multiple_of(64) - text_offset - 1;
    sink.write_all(&[SIGNATURE, &[1, 0], &(width as u16 + 1).to_le_bytes()].concat())?;
    writeln!(sink, "{text:width$}")
}

pub(crate) fn write_array<S: Pod>(
    sink: &mut impl Write,
    type_code: char,
    shape: &[usize],
    values: &[S],
) -> io::Result<()> {
    write_header::<S>(sink, type_code, shape)?;
    sink.write_all(cast_slice(values))
}
