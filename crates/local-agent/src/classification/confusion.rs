use std::collections::HashMap;

/// The number of samples for each pair of a true label and a predicted label.
#[derive(Clone, Debug, PartialEq)]
pub struct ConfusionMatrix<'a> {
    /// The classifier's labels, followed by the true labels that are unknown to the classifier.
    pub labels: Vec<&'a str>,
    /// The sample counts, keyed by (true label index, predicted label index).
    counts: HashMap<(usize, usize), usize>,
}

impl<'a> ConfusionMatrix<'a> {
    /// Builds the matrix from `samples`, which yields (true label, predicted index into `labels`)
    /// pairs.
    pub fn new(labels: &'a [String], samples: impl IntoIterator<Item = (&'a str, usize)>) -> Self {
        let mut labels: Vec<_> = labels.iter().map(String::as_str).collect();
        let mut label_indices: HashMap<_, _> = labels.iter().copied().zip(0..).collect();
        let mut counts = HashMap::new();
        for (true_label, predicted_index) in samples {
            let true_index = *label_indices.entry(true_label).or_insert_with(|| {
                labels.push(true_label);
                labels.len() - 1
            });
            *counts.entry((true_index, predicted_index)).or_default() += 1;
        }
        Self { labels, counts }
    }

    /// Returns the number of samples of class `true_index` that were predicted as
    /// `predicted_index`. Both are indices into [`Self::labels`].
    pub fn get_count(&self, true_index: usize, predicted_index: usize) -> usize {
        self.counts.get(&(true_index, predicted_index)).copied().unwrap_or(0)
    }

    /// Returns the number of samples whose predicted label equals their true label.
    pub fn count_correct_predictions(&self) -> usize {
        (0..self.labels.len()).map(|class| self.get_count(class, class)).sum()
    }

    /// Returns the total number of samples.
    pub fn count_samples(&self) -> usize {
        self.counts.values().sum()
    }
}
