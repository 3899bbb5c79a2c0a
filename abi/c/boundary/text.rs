//! String arguments, which are bytes in no particular encoding.

use std::ffi::{CStr, c_char, c_int};
use std::sync::Mutex;

use swath::Result;

use super::{Out, from_c, lock, null};
use crate::constants::MPI_MAX_OBJECT_NAME;

from_c!(*const c_char => &[u8], |start, name| match start.is_null() {
    true => Err(null(name)),
    // SAFETY: the caller's promise.
    false => Ok(unsafe { CStr::from_ptr(start) }.to_bytes()),
});

/// Room for a string.
pub(crate) struct TextOut(Out<c_char>);

from_c!(*mut c_char => TextOut, |start, name| Out::new(start, name).map(Self));
from_c!(*mut std::ffi::c_void => TextOut, |start, name| Out::new(start.cast(), name).map(Self));
from_c!(*mut c_char => Option<TextOut>, |start, name| Ok(Out::new(start, name).ok().map(TextOut)));

impl TextOut {
    /// Writes what fits in `room` bytes, terminator included, and returns its length.
    pub(crate) fn write(&self, text: impl AsRef<[u8]>, room: c_int) -> c_int {
        let (text, start) = (text.as_ref(), self.0.as_ptr().cast::<u8>());
        let length = text.len().min(room.max(1) as usize - 1);
        // SAFETY: `room` is what the standard has the caller provide, and it is at least one.
        unsafe {
            start.copy_from(text.as_ptr(), length);
            start.add(length).write(0);
        }
        length as c_int
    }
}

/// The name of a communicator or a datatype.
#[derive(Default)]
pub(crate) struct Name(Mutex<Vec<u8>>);

impl Name {
    /// The standard drops trailing spaces, and what is too long.
    pub(crate) fn set(&self, name: &[u8]) {
        let kept = &name[..name.len().min(MPI_MAX_OBJECT_NAME as usize - 1)];
        *lock(&self.0) = kept.trim_ascii_end().to_vec();
    }

    /// Gives `name`, or if there is none the name of the null handle.
    pub(crate) fn give(
        name: Option<&Self>,
        of_null: &str,
        out: TextOut,
        length: Out<c_int>,
    ) -> Result<()> {
        let name = name.map_or(of_null.into(), |name| lock(&name.0).clone());
        length.give(out.write(name, MPI_MAX_OBJECT_NAME))
    }
}
