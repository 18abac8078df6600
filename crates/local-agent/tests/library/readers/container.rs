//! An independent implementation of the container format in docs/formats.md. Checksums and AEAD
//! tags would reject every mutation before it reached a parser, so the mutations are applied to
//! *unframed* files, which have neither.
//!
//! An unframed file holds its section count, its kind and its model id. Each section follows as a
//! flag byte (odd if the section is sealed), a two-byte length and the content.

use chacha20poly1305::aead::AeadInOut;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use local_agent::Key;

const KEY_BYTES: [u8; 32] = [1; 32];
const HEADER_BYTES: usize = 38;
const KIND_OFFSET: usize = 9;
const MODEL_ID_OFFSET: usize = 26;
const CHECKSUM_BYTES: usize = 8;
const NONCE: [u8; 24] = [0; 24];

pub fn create_key() -> Key {
    Key::from_bytes(KEY_BYTES)
}

fn create_cipher() -> XChaCha20Poly1305 {
    XChaCha20Poly1305::new((&blake3::derive_key("sparseveil v1 sealing", &KEY_BYTES)).into())
}

/// Returns the unframed form of a valid file that was written with [`create_key`].
pub fn strip_framing(file: &[u8]) -> Vec<u8> {
    let mut unframed = [&[0, file[KIND_OFFSET]], &file[MODEL_ID_OFFSET..][..8]].concat();
    let mut offset = HEADER_BYTES;
    while offset < file.len() - CHECKSUM_BYTES {
        let length = u32::from_le_bytes(*file[offset..].first_chunk().unwrap()) as usize;
        let associated_data = blake3::hash(&file[..offset]);
        let stored = &file[offset + 4..][..length];
        let plaintext =
            stored.split_last_chunk::<{ NONCE.len() }>().and_then(|(ciphertext, nonce)| {
                let mut content = ciphertext.to_vec();
                create_cipher()
                    .decrypt_in_place(nonce.into(), associated_data.as_bytes(), &mut content)
                    .ok()?;
                Some(content)
            });
        let content = plaintext.as_deref().unwrap_or(stored);
        unframed[0] += 1;
        unframed.push(plaintext.is_some().into());
        unframed.extend(u16::try_from(content.len()).unwrap().to_le_bytes());
        unframed.extend(content);
        offset += 4 + length;
    }
    unframed
}

/// Consumes one unframed file from the start of `unframed`, and returns it as a container.
pub fn add_framing(unframed: &mut &[u8]) -> Option<Vec<u8>> {
    let (&[section_count, kind], model_id) = unframed.split_off(..10)?.split_first_chunk()?;
    let key_id = blake3::derive_key("sparseveil v1 key id", &KEY_BYTES);
    let mut file = [b"SPRSVEIL", &[2, kind][..], &key_id[..8], &key_id[..8], model_id].concat();
    file.extend(&blake3::hash(&file).as_bytes()[..4]);
    for _ in 0..section_count {
        let Some(&[seal_flag, low, high]) = unframed.split_off(..3) else { break };
        let length = unframed.len().min(u16::from_le_bytes([low, high]).into());
        let mut content = unframed.split_off(..length)?.to_vec();
        if seal_flag % 2 == 1 {
            let associated_data = blake3::hash(&file);
            create_cipher()
                .encrypt_in_place((&NONCE).into(), associated_data.as_bytes(), &mut content)
                .unwrap();
            content.extend(NONCE);
        }
        file.extend((content.len() as u32).to_le_bytes());
        file.extend(content);
    }
    file.extend(&blake3::hash(&file).as_bytes()[..CHECKSUM_BYTES]);
    Some(file)
}
