//! Defines the shape of a patch and the directions in which patches are adjacent.

/// The direction from a patch to its successor, which is the adjacent patch to the right or below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SeamDirection {
    /// The successor is at `x + 1` in the patch grid.
    Right,
    /// The successor is at `y + 1` in the patch grid.
    Down,
}

impl SeamDirection {
    /// Returns the unit step `(x, y)` in this direction.
    pub fn to_offset(self) -> (i32, i32) {
        match self {
            Self::Right => (1, 0),
            Self::Down => (0, 1),
        }
    }
}

/// The dimensions of a patch, in samples. A waveform's frame has a `height` of 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PatchShape {
    /// The patch width, in samples.
    pub width: usize,
    /// The patch height, in samples.
    pub height: usize,
}

impl PatchShape {
    /// Returns the number of samples per patch, `width * height`.
    pub fn count_samples(self) -> usize {
        self.width * self.height
    }

    /// Returns the directions in which patches of this shape have successors.
    pub fn list_directions(self) -> &'static [SeamDirection] {
        if self.height > 1 {
            &[SeamDirection::Right, SeamDirection::Down]
        } else {
            &[SeamDirection::Right]
        }
    }
}
