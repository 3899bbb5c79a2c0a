//! How numbers and names are written for people.

/// With three decimals, or more if that would leave under three digits.
pub(in crate::bench) fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(3.0, 9.0) as usize;
    format!("{value:.decimals$}")
}

/// Such as "1 host" or "2 hosts".
pub(in crate::bench) fn count(number: usize, noun: &str) -> String {
    let digits = indicatif::HumanCount(number as u64);
    format!("{digits} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A list that stays short however large the cluster is.
pub(in crate::bench) fn some_of(items: impl IntoIterator<Item: ToString>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(5).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// One line without the characters that steer a terminal, or that XML cannot hold.
pub(in crate::bench) fn printable(text: &str) -> String {
    text.replace(|it: char| it.is_control() || matches!(it, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}
