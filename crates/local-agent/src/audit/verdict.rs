//! Derives the verdict from the leakage metrics. The verdict assumes that the server knows the
//! rotation, because one known input is sufficient to recover the rotation.

use serde::Serialize;

use super::metrics::{JigsawMetrics, LeakageMetrics, OverlapReport, SignalKind, format_percent};

/// The minimum exposure score for a `Partial` verdict. A fragment with this score can contain a
/// recognizable feature, such as a word of text.
const MIN_PARTIAL_EXPOSURE: f64 = 0.1;
/// The minimum cosine at which an estimate is reported as a recognizable approximation of the true
/// row.
const MIN_SIMILAR_COSINE: f64 = 0.5;

/// The leakage level of the default encryption scheme, for a server that knows the rotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum LeakageVerdict {
    /// The server recovers individual patches, but finds few correct joins.
    Scrambled,
    /// The server recovers fragments or coarse approximations of the input.
    Partial,
    /// The server recovers the content of the input.
    Exposed,
}

impl From<LeakageVerdict> for &str {
    fn from(verdict: LeakageVerdict) -> Self {
        match verdict {
            LeakageVerdict::Scrambled => "scrambled",
            LeakageVerdict::Partial => "partial",
            LeakageVerdict::Exposed => "exposed",
        }
    }
}

/// Returns the verdict for `metrics` and the summary sentences. The last sentence states the
/// verdict.
pub(super) fn determine_verdict(
    signal_kind: SignalKind,
    metrics: &LeakageMetrics,
    overlap: &OverlapReport,
) -> (LeakageVerdict, Vec<String>) {
    let noun = signal_kind.get_plural_name();
    let mut summary = vec![format!(
        "Any server learns the number of {noun}, their norms and the angles between them."
    )];
    if let Some(fraction) = metrics.same_class_fraction.map(format_percent) {
        summary.push(format!(
            "These reveal the classes: {fraction} of the samples have the label of their nearest neighbor."
        ));
    }
    if metrics.lattice_cosine.is_some_and(|cosine| cosine > 0.0) {
        summary.push("The samples are integers, which alone reveals the rotation.".into());
    }
    if let Some(cosine) = metrics.similar_data_cosine {
        let quality = if cosine >= MIN_SIMILAR_COSINE { "a recognizable" } else { "only a poor" };
        summary.push(format!(
            "Similar data yields {quality} approximation of the {noun} (cosine {cosine:.2})."
        ));
    }
    summary.extend(describe_overlap(signal_kind, overlap));
    let (verdict, conclusion) = match (signal_kind, metrics.jigsaw) {
        (SignalKind::Rows, _) => (
            LeakageVerdict::Exposed,
            "a server that knows some of your rows, or the dictionary, recovers the others up to \
             sign and order. If the rows are confidential, use only a server that you trust."
                .into(),
        ),
        (SignalKind::Projections, _) if metrics.known_input_cosine >= Some(MIN_SIMILAR_COSINE) => (
            LeakageVerdict::Exposed,
            "the rotation alone does not recover the samples, but a server that knows some of them \
             approximates the others. If the samples are confidential, use only a server that you \
             trust."
                .into(),
        ),
        (SignalKind::Projections, _) => (
            LeakageVerdict::Partial,
            "the rotation alone does not recover the samples, but a server can determine which are \
             similar."
                .into(),
        ),
        (_, Some(jigsaw)) => determine_jigsaw_verdict(&jigsaw, signal_kind, overlap),
        (_, None) => (
            LeakageVerdict::Scrambled,
            format!("at most one of the attacked {noun} is not flat, so none can be joined."),
        ),
    };
    summary.push(format!("Verdict: {}: {conclusion}", <&str>::from(verdict)));
    (verdict, summary)
}

fn describe_overlap(signal_kind: SignalKind, overlap: &OverlapReport) -> Option<String> {
    let OverlapReport { compared_count, pair_count, example, neighbor_accuracy } = overlap;
    let noun = if signal_kind == SignalKind::Rows { "rows" } else { "inputs" };
    let Some(example) = example else {
        return (*compared_count > 1)
            .then(|| format!("No overlap was found among {compared_count} {noun}."));
    };
    let consequence = neighbor_accuracy.map(format_percent).map_or_default(|accuracy| {
        format!(" With the rotation, a server finds {accuracy} of the neighbors in the overlap.")
    });
    let plural = if *pair_count == 1 { "" } else { "s" };
    Some(format!("The {noun} overlap in {pair_count} pair{plural}: {example}.{consequence}"))
}

fn determine_jigsaw_verdict(
    jigsaw: &JigsawMetrics,
    signal_kind: SignalKind,
    overlap: &OverlapReport,
) -> (LeakageVerdict, String) {
    let (verdict, consequence) = match jigsaw.compute_exposure() {
        1.0.. => (
            LeakageVerdict::Exposed,
            "That reveals the content. Send this data only to a server that you trust.",
        ),
        _ if overlap.pair_count > 0 => (
            LeakageVerdict::Exposed,
            "A stronger attack can join more through the overlapping inputs. Send them only to a \
             server that you trust.",
        ),
        _ if signal_kind == SignalKind::Frames => (
            LeakageVerdict::Partial,
            "That reveals the shapes in the waveform, such as heartbeats, but little of their order.",
        ),
        MIN_PARTIAL_EXPOSURE.. => (
            LeakageVerdict::Partial,
            "That reveals fragments of the content. Inspect reassembly-default.png before you send \
             this data.",
        ),
        _ => (
            LeakageVerdict::Scrambled,
            "That is too few to reveal the content, but a stronger attack may join more.",
        ),
    };
    let conclusion = format!(
        "one known input reveals the rotation. A server then recovers each of the {} individually, \
         and correctly joins up to {}. {consequence}",
        signal_kind.get_plural_name(),
        jigsaw.max_fragment_size
    );
    (verdict, conclusion)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exposure_thresholds_select_documented_verdict_names() {
        for (max_fragment_area, max_fragment_fraction, expected) in [
            (2559, 0.024, "scrambled"),
            (2560, 0.0, "partial"),
            (25_599, 0.249, "partial"),
            (25_600, 0.0, "exposed"),
            (64, 0.25, "exposed"),
        ] {
            let jigsaw = Some(JigsawMetrics {
                patch_count: 4096,
                linear_neighbor_accuracy: 0.0,
                neighbor_accuracy: 0.0,
                max_fragment_size: max_fragment_area / 64,
                max_fragment_area,
                max_fragment_fraction,
            });
            let metrics = LeakageMetrics { jigsaw, ..LeakageMetrics::default() };
            let (verdict, summary) =
                determine_verdict(SignalKind::Patches, &metrics, &OverlapReport::default());
            assert_eq!(serde_json::to_value(verdict).unwrap(), expected);
            assert!(summary.last().unwrap().starts_with(&format!("Verdict: {expected}: ")));
        }
    }
}
