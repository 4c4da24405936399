//! Django's `algorithm$...`. Its salts are text, used as they stand.

use super::{NAME_BYTES_MAX, Parsed, base64, lowercase, number, parse_modular, phc, read, split};
use crate::method::Method;
use crate::{HashError, PasswordHash, Scheme};

pub(super) fn parse(text: &str) -> Parsed<'_> {
    let (name, rest) = text.split_once('$').ok_or(HashError::UnknownScheme)?;
    let mut buffer = [0; NAME_BYTES_MAX];
    match lowercase(name, &mut buffer) {
        b"pbkdf2_sha1" => read(Scheme::Pbkdf2Sha1, rest, pbkdf2),
        b"pbkdf2_sha256" => read(Scheme::Pbkdf2Sha256, rest, pbkdf2),
        b"argon2" => parse_modular(&text[name.len()..]),
        b"bcrypt" => parse_modular(rest),
        b"bcrypt_sha256" => read(Scheme::BcryptSha256, rest, bcrypt_sha256),
        b"scrypt" => read(Scheme::Scrypt, rest, scrypt),
        b"md5" => read(Scheme::Md5, rest, salt_then_hex),
        b"sha1" => read(Scheme::Sha1, rest, salt_then_hex),
        _ => Err(HashError::UnknownScheme),
    }
}

fn pbkdf2(scheme: Scheme, text: &str) -> Option<PasswordHash<'_>> {
    let [rounds, salt, digest] = split(text, '$')?;
    let method = phc::pbkdf2_method(scheme, number(rounds)?)?;
    Some(PasswordHash { method, salt: salt.as_bytes().into(), digest: base64(digest)? })
}

fn bcrypt_sha256(scheme: Scheme, text: &str) -> Option<PasswordHash<'_>> {
    let inner = parse_modular(text).ok()?;
    let Method::Bcrypt { cost, .. } = inner.method else { return None };
    Some(PasswordHash { method: Method::Bcrypt { scheme, cost }, ..inner })
}

fn scrypt(_: Scheme, text: &str) -> Option<PasswordHash<'_>> {
    let [n, salt, r, p, digest] = split(text, '$')?;
    let log_n = number(n).filter(|n| n.is_power_of_two())?.ilog2();
    let method = phc::scrypt_method(log_n, number(r)?, number(p)?)?;
    Some(PasswordHash { method, salt: salt.as_bytes().into(), digest: base64(digest)? })
}

fn salt_then_hex(scheme: Scheme, text: &str) -> Option<PasswordHash<'_>> {
    let [salt, digest] = split(text, '$')?;
    let method = Method::OnePass { scheme, salt_first: true };
    Some(PasswordHash {
        method,
        salt: salt.as_bytes().into(),
        digest: hex::decode(digest).ok()?.into(),
    })
}
