/// Metadata that the decoders of the `image` crate do not report.
#[derive(Default)]
pub(crate) struct ContainerMetadata {
    pub exif: Option<Vec<u8>>,
    pub icc_profile: Option<Vec<u8>>,
    /// Whether the color samples are premultiplied by alpha.
    pub is_premultiplied: bool,
}
