//! Judges a report: what stands out, and which limits are missed.

mod baseline;
mod limits;
mod outliers;

pub(super) use self::baseline::Baseline;
pub(super) use self::limits::Limits;
use self::outliers::Diagnosis;
use super::report::{Links, Report};

/// Fills in the outliers, the notes and the failures. An error means that a limit could not be checked.
pub(super) fn judge(
    report: &mut Report,
    limits: &Limits,
    baseline: Option<&Baseline>,
) -> Result<(), String> {
    let others = report.other_transports.iter_mut().flat_map(|run| &mut run.links);
    report.links.iter_mut().chain(others).for_each(|links| diagnose(links, limits.threshold));
    let mut failures = Vec::new();
    for run in report.runs() {
        let prefix = report.prefix_for(run);
        failures.extend(limits.failures(run)?.into_iter().map(|it| format!("{prefix}{it}")));
    }
    report.failures.extend(failures);
    baseline.map_or(Ok(()), |baseline| baseline.compare(report, limits.tolerance))
}

fn diagnose(links: &mut Links, threshold: Option<f64>) {
    let diagnosis = Diagnosis::new(links, threshold);
    let (typical, outliers) = (diagnosis.typical, diagnosis.outliers());
    [links.bandwidth.typical, links.latency.typical] = typical;
    links.outliers = outliers;
}
