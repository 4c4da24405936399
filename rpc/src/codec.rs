//! The encoding of peer messages, log entries and metadata: a format byte, then postcard.

use serde::{Deserialize, Serialize};

const FORMAT: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("found format {0}, and this version of authbase reads format {FORMAT}")]
    Unknown(u8),
    #[error("a value is malformed")]
    Malformed,
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    encode_into(value, &mut bytes);
    bytes
}

pub fn encode_into(value: &impl Serialize, out: &mut Vec<u8>) {
    out.push(FORMAT);
    postcard::to_io(value, out).expect("a vector takes any write");
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, FormatError> {
    Ok(decode_prefix(bytes)?.0)
}

/// Also returns the bytes after the value.
pub fn decode_prefix<'a, T: Deserialize<'a>>(
    bytes: &'a [u8],
) -> Result<(T, &'a [u8]), FormatError> {
    match bytes.split_first() {
        Some((&FORMAT, rest)) => {
            postcard::take_from_bytes(rest).map_err(|_| FormatError::Malformed)
        }
        Some((&other, _)) => Err(FormatError::Unknown(other)),
        None => Err(FormatError::Malformed),
    }
}
