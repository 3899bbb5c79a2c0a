//! Values travel as CBOR. That describes itself, as untagged enums and flattened fields require, and
//! gives each item at least a byte, so a short message cannot decode to very many.

use std::any::type_name;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::buffer::zeroed;
use crate::{Error, ErrorClass, Result};

/// For `length` bytes from other ranks.
pub(super) fn room(length: usize, limit: usize, what: impl FnOnce() -> String) -> Result<Vec<u8>> {
    if length > limit {
        let cause = format!(
            "{} has {length} bytes, but the limit is {limit}: `with_limit` raises it",
            what()
        );
        return Err(Error::new(ErrorClass::ValueTooLarge, cause));
    }
    zeroed(length)
}

pub(super) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).map_err(|error| {
        let cause = match error {
            ciborium::ser::Error::Io(cause) => cause.to_string(),
            ciborium::ser::Error::Value(cause) => cause,
        };
        Error::new(ErrorClass::Type, format!("a {} cannot be encoded: {cause}", type_name::<T>()))
    })?;
    Ok(bytes)
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8], source: usize) -> Result<T> {
    // A string that the type reads in place must fit this.
    let scratch = &mut zeroed(bytes.len().max(64))?;
    // Collections reserve memory for the lengths that a message claims, so those are proved first.
    read::<IgnoredAny>(bytes, scratch).and_then(|_| read(bytes, scratch)).map_err(|cause| {
        let cause = format!("the value from rank {source} is no {}: {cause}", type_name::<T>());
        Error::new(ErrorClass::Type, cause)
    })
}

fn read<T: DeserializeOwned>(mut bytes: &[u8], scratch: &mut [u8]) -> Result<T, String> {
    use ciborium::de::Error::{Io, RecursionLimitExceeded, Semantic, Syntax};
    Err(match ciborium::from_reader_with_buffer(&mut bytes, scratch) {
        Ok(value) if bytes.is_empty() => return Ok(value),
        Ok(_) => format!("{} bytes are left over", bytes.len()),
        Err(Io(_)) => "it ends too soon".into(),
        Err(Syntax(offset)) => format!("it is not CBOR at byte {offset}"),
        Err(Semantic(_, cause)) => cause,
        Err(RecursionLimitExceeded) => "it nests more than 256 deep".into(),
    })
}
