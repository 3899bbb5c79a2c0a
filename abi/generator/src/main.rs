//! Fills in the template on standard input, for the standard ABI or, given `mpich`, for that one.

use std::env;
use std::io::{self, Write};

use swath_abi_generator::{Abi, fill};

fn main() -> io::Result<()> {
    let abi = match env::args().nth(1).as_deref() {
        None | Some("standard") => Abi::Standard,
        Some("mpich") => Abi::Mpich,
        Some(other) => return Err(io::Error::other(format!("{other} is not an ABI"))),
    };
    io::stdout().write_all(fill(&io::read_to_string(io::stdin())?, abi).as_bytes())
}
