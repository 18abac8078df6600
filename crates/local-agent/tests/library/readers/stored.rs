use local_agent::{Classifier, Matrix, Model, PublicModel, open_key};

use super::container::{add_framing, create_key};
use super::write_temp_file;

/// Maximum signal length of a model that is decrypted. Deriving a larger rotation is slow.
const MAX_SIGNAL_LENGTH: usize = 64;

/// Reads an unframed key, classifier or model. A model may be followed by a file to decode with it.
pub fn fuzz_stored_file(mut unframed: &[u8]) -> bool {
    let Some(file) = add_framing(&mut unframed) else { return false };
    if let Ok(model) = Model::from_bytes(&file, &create_key()) {
        assert_eq!(
            Model::from_bytes(&model.to_bytes().unwrap(), &create_key()).unwrap().id(),
            model.id()
        );
        if model.transform().get_signal_length() > MAX_SIGNAL_LENGTH {
            return true;
        }
        assert!(model.atoms().values().iter().all(|value| value.is_finite()));
        return add_framing(&mut unframed)
            .is_none_or(|encoded| model.decode_bytes(&encoded).is_ok());
    }
    if let Ok(classifier) = Classifier::from_bytes(&file, &create_key()) {
        let sample =
            Matrix::from_fn(1, classifier.features().count_features(), |_, column| column as f64);
        return classifier.project_samples(sample.view()).is_ok();
    }
    let (_directory, path) = write_temp_file("file", &file);
    if PublicModel::open(&path).is_ok() {
        assert!(local_agent::read_file_properties(&path).is_ok());
    }
    open_key(&path).is_ok()
}
