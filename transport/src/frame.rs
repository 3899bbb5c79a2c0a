//! The part of a frame that every transport carries without reading it.

/// What precedes a frame's payload. The engine gives the fields their meaning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// Below 64: shared memory has a use for the two top bits.
    pub kind: u8,
    pub words: [u64; 2],
}
