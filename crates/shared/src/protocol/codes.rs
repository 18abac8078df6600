//! Conversions between sparse codes and the responses of `Coding.Encode`.

use super::{MAX_MESSAGE_BYTES, decode_values, encode_values, v1};
use crate::Result;
use crate::linalg::Real;
use crate::pursuit::{AtomIndex, Codes};

/// An upper bound on the total bytes of the tags and length prefixes of a response's three fields.
const FRAMING_BYTES: usize = 16;

impl<T: Real> From<&Codes<T>> for v1::EncodeResponse {
    fn from(codes: &Codes<T>) -> Self {
        Self {
            counts: encode_values(codes.to_support_sizes()),
            supports: encode_values(codes.supports().to_vec()),
            coefficients: encode_values(codes.coefficients().to_vec()),
        }
    }
}

/// Returns the codes in `response`, validated against a dictionary of `atom_count` atoms.
pub fn decode_codes<T: Real>(response: &v1::EncodeResponse, atom_count: usize) -> Result<Codes<T>> {
    Codes::from_parts(
        &decode_values(&response.counts)?,
        decode_values(&response.supports)?.into_owned(),
        decode_values(&response.coefficients)?.into_owned(),
        atom_count,
    )
}

/// Splits `codes` into the fewest responses that each fit in [`MAX_MESSAGE_BYTES`].
pub fn build_encode_responses<T: Real>(codes: &Codes<T>) -> Vec<v1::EncodeResponse> {
    let fits_in_message = |signal_count: usize, entry_count: usize| {
        let entry_bytes = entry_count * (size_of::<AtomIndex>() + size_of::<T>());
        FRAMING_BYTES + signal_count * size_of::<u16>() + entry_bytes <= MAX_MESSAGE_BYTES
    };
    if fits_in_message(codes.len(), codes.supports().len()) {
        return vec![codes.into()];
    }
    let mut responses = Vec::new();
    let mut chunk = Codes::default();
    for code in codes.iter() {
        if !fits_in_message(chunk.len() + 1, chunk.supports().len() + code.support.len()) {
            responses.push((&std::mem::take(&mut chunk)).into());
        }
        chunk.push_code(code);
    }
    responses.push((&chunk).into());
    responses
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    fn make_codes(signal_count: usize) -> Codes<f64> {
        let mut codes = Codes::default();
        for row in 0..signal_count {
            codes.push((0..row % 7).map(|atom| (atom as AtomIndex, row as f64)));
        }
        codes
    }

    #[test]
    fn responses_round_trip_within_message_limit() {
        for (signal_count, response_count) in [(0, 1), (100, 1), (300_000, 3)] {
            let sent = make_codes(signal_count);
            let responses = build_encode_responses(&sent);
            assert_eq!(responses.len(), response_count);
            let mut received = Codes::default();
            for response in &responses {
                assert!(response.encoded_len() <= MAX_MESSAGE_BYTES);
                received.append(&decode_codes(response, 6).unwrap());
            }
            assert_eq!(received, sent);
        }
    }

    #[test]
    fn decode_codes_rejects_inconsistent_response() {
        let response = v1::EncodeResponse::from(&make_codes(10));
        assert!(decode_codes::<f64>(&response, 5).is_err());
        assert!(decode_codes::<f32>(&response, 6).is_err());
        let truncated = v1::EncodeResponse { counts: response.counts.slice(..18), ..response };
        assert!(decode_codes::<f64>(&truncated, 6).is_err());
    }
}
