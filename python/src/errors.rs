//! Converts the library's errors to exceptions, whose hints name Python's keyword arguments.

use local_agent::{Error, ErrorKind, HintParameter};
use pyo3::exceptions::{PyConnectionError, PyKeyboardInterrupt, PyValueError};
use pyo3::{PyErr, import_exception};

import_exception!(sparseveil._errors, DishonestServerError);
import_exception!(sparseveil._errors, WrongKeyError);

pub fn convert_to_exception(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let message = error.format_message(format_keyword);
    match error.kind() {
        ErrorKind::Usage | ErrorKind::Input | ErrorKind::Server => PyValueError::new_err(message),
        ErrorKind::Io(kind) => std::io::Error::new(kind, message).into(),
        ErrorKind::Key => WrongKeyError::new_err(message),
        ErrorKind::Connection => PyConnectionError::new_err(message),
        ErrorKind::Verification => DishonestServerError::new_err(message),
        ErrorKind::Cancelled => PyKeyboardInterrupt::new_err(message),
    }
}

/// Returns the keyword argument that sets `parameter`, or `None` if the Python API has none.
fn format_keyword(parameter: HintParameter) -> Option<String> {
    let keyword = match parameter {
        HintParameter::AtomCount => "n_components=",
        HintParameter::Bpp => "bpp=",
        HintParameter::Ca => "ca=",
        HintParameter::Force => "force=True",
        HintParameter::JobCommands => "`local-agent jobs list` and `local-agent jobs delete ID...`",
        HintParameter::Key => "key=",
        HintParameter::Model => "model=",
        HintParameter::OnlineMethod => "method=\"online\"",
        HintParameter::Precision => "X.astype(float)",
        HintParameter::Psnr => "psnr=",
        HintParameter::Rms => "transform_rms= (rms= in compress)",
        HintParameter::Sparsity => "transform_n_nonzero_coefs=",
        HintParameter::TokenFile => "token_file=",
        HintParameter::Columns
        | HintParameter::FrameLength
        | HintParameter::LabelColumn
        | HintParameter::SampleFraction => return None,
    };
    Some(keyword.into())
}
