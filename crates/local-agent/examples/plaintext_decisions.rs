//! Classifies a test set twice: encrypted on the embedded server, and in plaintext with OMP.
//!
//!     plaintext_decisions TRAINING TEST
//!
//! Prints the number of samples for which the two predictions differ.

use std::error::Error;
use std::path::PathBuf;

use local_agent::signals::Dataset;
use local_agent::{Agent, ClassifierOptions, Key};
use shared::pursuit::{Dictionary, PursuitConfig};

fn main() -> Result<(), Box<dyn Error>> {
    let paths: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [training, test @ ..] = &paths[..] else {
        return Err("usage: plaintext_decisions TRAINING TEST".into());
    };
    let agent = Agent::embedded()?;
    let options = ClassifierOptions::default();
    let training = Dataset::load_training_set(training, None)?;
    let classifier = agent.train_classifier(&Key::generate()?, &training, &options)?;
    let dictionary = Dictionary::new(classifier.model().atoms())?;
    let config = PursuitConfig::omp(options.sparsity)?;

    let mut mismatch_count = 0;
    for test in Dataset::load_prediction_sets(test, classifier.features(), classifier.labels())? {
        let rows = classifier.project_samples(test.rows.view())?;
        let codes = dictionary.encode(rows.view(), &config)?;
        let expected = rows
            .iter_rows()
            .zip(codes.iter())
            .map(|(row, code)| classifier.predict_class(row, code));
        let actual = agent.classify(&classifier, test.rows.view())?;
        mismatch_count += expected
            .zip(actual)
            .filter(|(expected, actual)| expected.class_index != actual.class_index)
            .count();
    }
    println!("{mismatch_count}");
    Ok(())
}
