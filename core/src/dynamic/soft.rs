//! The hint `soft`, which lists the numbers of processes that a spawn may start.

/// The greatest listed number from 0 to `most`. The list has numbers, `first:last` and
/// `first:last:step`. `None` if it is malformed.
pub(super) fn greatest_allowed(list: &str, most: u32) -> Option<Option<u32>> {
    let mut greatest = None;
    for triplet in list.split(',') {
        let numbers = triplet.split(':').map(|it| it.trim().parse::<i32>().ok().map(i64::from));
        let (first, last, step) = match numbers.collect::<Option<Vec<_>>>()?[..] {
            [only] => (only, only, 1),
            [first, last] => (first, last, 1),
            [first, last, step] if step != 0 => (first, last, step),
            _ => return None,
        };
        let (low, high) = if step > 0 { (first, last) } else { (last, first) };
        let top = high.min(most.into());
        let found = top - (top - first).rem_euclid(step.abs());
        greatest = greatest.max(u32::try_from(found).ok().filter(|_| found >= low));
    }
    Some(greatest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_greatest_number_that_fits_is_chosen() {
        for (list, most, expected) in [
            ("2:10:2,7", 7, Some(7)),
            ("2:10:2, 7", 9, Some(8)),
            ("1,2,4,8,16", 11, Some(8)),
            ("0:100", 5, Some(5)),
            ("10:2:-3", 9, Some(7)),
            ("10:2:-3", 3, None),
            ("-4:0", 3, Some(0)),
            ("4:8,-1", 3, None),
        ] {
            assert_eq!(greatest_allowed(list, most), Some(expected), "{list}");
        }
        for list in ["", "1:", "a", "1:4:0", "1:2:3:4", "1,,2"] {
            assert_eq!(greatest_allowed(list, 4), None, "{list}");
        }
    }
}
