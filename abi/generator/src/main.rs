//! Fills in the header template on standard input.

use std::io::{self, Write};

fn main() -> io::Result<()> {
    let template = io::read_to_string(io::stdin())?;
    io::stdout().write_all(swath_abi_generator::header(&template).as_bytes())
}
