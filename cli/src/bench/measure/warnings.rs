//! Reasons to doubt a report's figures.

use std::collections::BTreeMap;

use super::plan::{MOST_BYTES_OF_BLOCKS, Plan};
use crate::bench::report::{Case, Machine, Report, count, list_libraries, some_of};

/// With fewer, one disturbance moves the median, and `p90` is nearly the worst sample.
const LEAST_SAMPLES: usize = 20;

pub(super) fn few_samples(report: &Report) -> Option<String> {
    let rows = report.tables.iter().flat_map(|(kind, table)| {
        table.rows.iter().map(|row| (kind.name_of_row(row.case), row.samples))
    });
    let links = report.links.iter().map(|links| ("links".to_owned(), links.samples));
    let few = links.chain(rows).filter(|(_, samples)| *samples < LEAST_SAMPLES);
    let few = some_of(few.map(|(name, _)| name));
    (!few.is_empty())
        .then(|| format!("too few samples (under {LEAST_SAMPLES}) for {few}: raise --time"))
}

/// `is_shared` has an entry for each of `hosts`.
pub(super) fn shared_cores(hosts: &[String], is_shared: &[bool]) -> Option<String> {
    let shared: Vec<_> =
        hosts.iter().zip(is_shared).filter(|(_, it)| **it).map(|it| it.0).collect();
    let place = match shared.len() {
        0 => return None,
        all if all == hosts.len() && all > 1 => "every host".into(),
        _ => some_of(shared),
    };
    Some(format!(
        "ranks shared cores, with each other or with other programs, on {place}: the figures are \
         too slow and unsteady. Bind each rank to an idle core of its own"
    ))
}

/// Names the hosts that are unlike most.
pub(super) fn unlike_hosts(hosts: &[String], machines: &[Machine]) -> Vec<String> {
    type Property = fn(&Machine) -> String;
    let properties: [(_, Property); 3] = [
        ("processor", |it| it.processor.clone()),
        ("kernel", |it| it.kernel.clone()),
        ("libraries", |it| list_libraries(&it.libraries)),
    ];
    let warning = |(name, property): (_, Property)| {
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        hosts
            .iter()
            .zip(machines)
            .for_each(|(host, it)| kinds.entry(property(it)).or_default().push(host));
        let mut kinds: Vec<_> = kinds.into_iter().collect();
        kinds.sort_by_key(|(_, hosts)| hosts.len());
        let (usual, most) = kinds.pop().filter(|_| !kinds.is_empty())?;
        let others =
            kinds.into_iter().map(|(value, hosts)| format!("{value:?} on {}", some_of(hosts)));
        let most = count(most.len(), "host");
        Some(format!(
            "the hosts differ in their {name}: {usual:?} on {most}, but {}",
            some_of(others)
        ))
    };
    properties.into_iter().filter_map(warning).collect()
}

pub(super) fn sizes_left_out(plan: &Plan) -> impl Iterator<Item = String> {
    plan.tables.iter().filter_map(|&kind| {
        let least = Case::Bytes(*plan.sizes.iter().find(|&&bytes| !plan.fits(kind, bytes))?);
        let (name, most) = (kind.name(), Case::Bytes(MOST_BYTES_OF_BLOCKS));
        Some(format!(
            "{name} leaves out {least} and more, since a block for each rank would exceed {most}"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_is_unlike_the_others_is_named() {
        let hosts = ["a", "b", "c"].map(String::from);
        let running = |kernel: &str| Machine { kernel: kernel.into(), ..Machine::default() };
        assert!(unlike_hosts(&hosts, &["6.1"; 3].map(running)).is_empty());
        let expected = r#"the hosts differ in their kernel: "6.1" on 2 hosts, but "5.4" on b"#;
        assert_eq!(unlike_hosts(&hosts, &["6.1", "5.4", "6.1"].map(running)), [expected]);
    }
}
