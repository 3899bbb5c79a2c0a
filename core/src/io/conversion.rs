//! The data of an access, and its conversion to and from a file's representation, a chunk at a time.

use std::ops::Range;

use swath_datatype::{Region, Type};

use super::mode::Direction;
use super::storage::grown;
use super::view::partition_point;
use crate::error::{Error, ErrorClass, Result};

/// The most bytes that are converted at a time. A collective access exchanges each chunk by itself.
const CHUNK_BYTES: usize = 8 << 20;

/// A registered representation's function, bound to one access. It may run on any thread.
pub trait Converter: Send {
    /// Converts the buffer's basic `elements` to or from `in_file`, which holds just those.
    fn convert(&self, elements: Range<usize>, in_file: &mut [u8]) -> Result<()>;
}

pub enum Representation {
    External32,
    Registered(Box<dyn Converter>),
}

/// How a buffer of the datatype `in_memory` is stored, where that is not byte for byte.
pub struct Conversion {
    pub representation: Representation,
    pub in_memory: Type,
    /// The same basic elements, each with the size that it has in the file.
    pub in_file: Type,
}

/// What an access reads or writes. Whoever made the region vouches for it until the access is over.
pub struct Data {
    pub region: Region,
    pub conversion: Option<Conversion>,
}

impl From<Region> for Data {
    fn from(region: Region) -> Self {
        Self { region, conversion: None }
    }
}

/// Some of the data, in the file's representation.
pub(super) struct Chunk {
    pub(super) bytes: Region,
    /// Where they start among all the access's bytes in the file.
    pub(super) start: usize,
    pub(super) is_last: bool,
}

impl Data {
    /// Its bytes in the file.
    pub(super) fn length(&self) -> Result<usize> {
        let Some(Conversion { in_memory, in_file, .. }) = &self.conversion else {
            return Ok(self.region.len());
        };
        Ok(in_file.packed_size(in_memory.count_in(self.region.len()).unwrap_or(0))?)
    }

    /// Passes the data to `transfer`, which counts the bytes that it moves. It stops at the first
    /// chunk that is not moved whole, and leaves in `moved` the packed bytes of memory that were.
    pub(super) fn for_each_chunk(
        &self,
        direction: Direction,
        moved: &mut usize,
        mut transfer: impl FnMut(Chunk, &mut usize) -> Result<()>,
    ) -> Result<()> {
        let Some(conversion) = &self.conversion else {
            return transfer(Chunk { bytes: self.region.clone(), start: 0, is_last: true }, moved);
        };
        let total = conversion.in_memory.elements_in(self.region.len()).unwrap_or(0);
        let (mut buffer, mut next) = (Vec::new(), 0);
        while next < total {
            let end = conversion.whole_elements(next..total, CHUNK_BYTES).max(next + 1);
            let in_file = bytes_of(&conversion.in_file, next..end);
            let staged = grown(&mut buffer, 0, in_file.len())?;
            if direction == Direction::Write {
                conversion.apply(direction, &self.region, next..end, staged)?;
            }
            // SAFETY: the buffer is left alone until `transfer` has returned.
            let bytes = unsafe { Region::contiguous(staged.as_mut_ptr(), staged.len()) };
            let mut length = 0;
            let result =
                transfer(Chunk { bytes, start: in_file.start, is_last: end == total }, &mut length);
            let done = next..conversion.whole_elements(next..end, length);
            if direction == Direction::Read && result.is_ok() && !done.is_empty() {
                let found = bytes_of(&conversion.in_file, done.clone()).len();
                conversion.apply(direction, &self.region, done.clone(), &mut staged[..found])?;
            }
            *moved = bytes_of(&conversion.in_memory, done.clone()).end;
            if result.is_err() || done.end < end {
                return result;
            }
            next = end;
        }
        Ok(())
    }
}

/// The packed bytes of some basic elements of a buffer.
fn bytes_of(datatype: &Type, elements: Range<usize>) -> Range<usize> {
    let before =
        |element| datatype.bytes_of_elements(element).expect("the access's length was checked");
    before(elements.start)..before(elements.end)
}

impl Conversion {
    /// The end of as many of `elements` as `length` bytes of the file hold.
    fn whole_elements(&self, elements: Range<usize>, length: usize) -> usize {
        let fit = |end| bytes_of(&self.in_file, elements.start..end).len() <= length;
        match fit(elements.end) {
            true => elements.end,
            false => partition_point(elements.clone(), |last| fit(last + 1)),
        }
    }

    fn apply(
        &self,
        direction: Direction,
        memory: &Region,
        elements: Range<usize>,
        in_file: &mut [u8],
    ) -> Result<()> {
        let packed = bytes_of(&self.in_memory, elements.clone());
        let converted = match (&self.representation, direction) {
            (Representation::Registered(converter), _) => {
                return converter.convert(elements, in_file);
            }
            (_, Direction::Write) => self.in_memory.encode_external(memory, packed, in_file),
            (_, Direction::Read) => self.in_memory.decode_external(memory, packed, in_file),
        };
        converted.map(drop).map_err(|cause| Error::new(ErrorClass::Conversion, cause.to_string()))
    }
}
