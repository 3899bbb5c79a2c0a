//! The part of a frame that every transport carries without reading it.

/// What precedes a frame's payload. The engine gives the fields their meaning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// Below 32: shared memory has a use for the other bits.
    pub kind: u8,
    pub words: [u64; 2],
}
