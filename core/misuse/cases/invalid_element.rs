#![allow(deprecated)]

#[derive(Clone, Copy)]
struct Hidden {
    value: u8,
    flag: bool,
}
swath::element!(Hidden { value });

#[derive(Clone, Copy)]
union Either {
    number: u8,
    flag: bool,
}
swath::element!(Either { number });

fn main() {}
