#[derive(Clone, Copy)]
struct Flagged {
    flag: bool,
}
swath::element!(Flagged { flag });

fn main() {}
