//! `{SCHEME}value`, as directory servers and htpasswd write it.

use super::{NAME_BYTES_MAX, Parsed, base64, lowercase, parse_modular, phc, read};
use crate::method::{Method, digest_bytes};
use crate::{HashError, PasswordHash, Scheme};

pub(super) fn parse(text: &str) -> Parsed<'_> {
    let parts = text.strip_prefix('{').and_then(|text| text.split_once('}'));
    let (name, rest) = parts.ok_or(HashError::UnknownScheme)?;
    let mut buffer = [0; NAME_BYTES_MAX];
    match lowercase(name, &mut buffer) {
        b"md5" | b"smd5" => read(Scheme::Md5, rest, digest_then_salt),
        b"sha" | b"ssha" => read(Scheme::Sha1, rest, digest_then_salt),
        b"sha256" | b"ssha256" => read(Scheme::Sha256, rest, digest_then_salt),
        b"sha384" | b"ssha384" => read(Scheme::Sha384, rest, digest_then_salt),
        b"sha512" | b"ssha512" => read(Scheme::Sha512, rest, digest_then_salt),
        b"pbkdf2" | b"pbkdf2-sha1" => read(Scheme::Pbkdf2Sha1, rest, phc::pbkdf2),
        b"pbkdf2-sha256" => read(Scheme::Pbkdf2Sha256, rest, phc::pbkdf2),
        b"pbkdf2-sha512" => read(Scheme::Pbkdf2Sha512, rest, phc::pbkdf2),
        b"pbkdf2_sha256" => read(Scheme::Pbkdf2Sha256, rest, packed_pbkdf2),
        b"crypt" if rest.len() == 13 && !rest.starts_with('$') => {
            Err(HashError::Unsupported("DES crypt"))
        }
        b"crypt" | b"argon2" | b"bcrypt" => parse_modular(rest),
        b"sasl" | b"kerberos" => Err(HashError::Unsupported("pass-through to another server")),
        _ => Err(HashError::UnknownScheme),
    }
}

fn digest_then_salt(scheme: Scheme, text: &str) -> Option<PasswordHash<'_>> {
    let mut digest = base64(text)?.into_owned();
    let salt = digest.get(digest_bytes(scheme)..)?.to_vec();
    digest.truncate(digest_bytes(scheme));
    let method = Method::OnePass { scheme, salt_first: false };
    Some(PasswordHash { method, salt: salt.into(), digest: digest.into() })
}

/// 389 Directory Server's: big-endian rounds, 64 bytes of salt, then the digest.
fn packed_pbkdf2(scheme: Scheme, text: &str) -> Option<PasswordHash<'_>> {
    let packed = base64(text)?;
    let (rounds, rest) = packed.split_first_chunk()?;
    let (salt, digest) = rest.split_at_checked(64)?;
    let method = phc::pbkdf2_method(scheme, u32::from_be_bytes(*rounds))?;
    Some(PasswordHash { method, salt: salt.to_vec().into(), digest: digest.to_vec().into() })
}
