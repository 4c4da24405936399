//! PHC strings and passlib's near relatives: `parameters$salt$digest`.

use super::{base64, number, split};
use crate::method::Method;
use crate::{PasswordHash, Scheme};

pub(super) fn argon2(scheme: Scheme, text: &str) -> Option<PasswordHash<'_>> {
    let (version, text) = match text.strip_prefix("v=") {
        Some(text) => {
            let (version, text) = text.split_once('$')?;
            (argon2::Version::try_from(number(version)?).ok()?, text)
        }
        None => (argon2::Version::V0x10, text),
    };
    let [parameters, salt, digest] = split(text, '$')?;
    let [memory, passes, lanes] = named(parameters, ["m=", "t=", "p="])?;
    // The crate multiplies by the lanes before it checks them.
    let lanes = Some(lanes).filter(|&lanes| lanes <= argon2::Params::MAX_P_COST)?;
    let params = argon2::Params::new(memory, passes, lanes, None).ok()?;
    let algorithm = match scheme {
        Scheme::Argon2id => argon2::Algorithm::Argon2id,
        Scheme::Argon2i => argon2::Algorithm::Argon2i,
        _ => argon2::Algorithm::Argon2d,
    };
    Some(PasswordHash {
        method: Method::Argon2 { algorithm, version, params },
        salt: base64(salt).filter(|salt| salt.len() >= argon2::MIN_SALT_LEN)?,
        digest: base64(digest)?,
    })
}

pub(super) fn scrypt(_: Scheme, text: &str) -> Option<PasswordHash<'_>> {
    let [parameters, salt, digest] = split(text, '$')?;
    let [log_n, r, p] = named(parameters, ["ln=", "r=", "p="])?;
    let method = scrypt_method(log_n, r, p)?;
    Some(PasswordHash { method, salt: base64(salt)?, digest: base64(digest)? })
}

pub(super) fn scrypt_method(log_n: u32, r: u32, p: u32) -> Option<Method> {
    let log_n = u8::try_from(log_n).ok().filter(|&log_n| log_n > 0)?;
    // The crate's own check of this product overflows.
    r.checked_mul(p)?;
    scrypt::Params::new(log_n, r, p).ok().map(Method::Scrypt)
}

/// The rounds are bare (passlib, OpenLDAP) or `i=ROUNDS[,l=LENGTH]` (PHC).
pub(super) fn pbkdf2(scheme: Scheme, text: &str) -> Option<PasswordHash<'_>> {
    let [parameters, salt, digest] = split(text, '$')?;
    let digest = base64(digest)?;
    let rounds = match named(parameters, ["i=", "l="]) {
        Some([rounds, length]) => (length as usize == digest.len()).then_some(rounds)?,
        None => number(parameters.strip_prefix("i=").unwrap_or(parameters))?,
    };
    Some(PasswordHash { method: pbkdf2_method(scheme, rounds)?, salt: base64(salt)?, digest })
}

pub(super) fn pbkdf2_method(scheme: Scheme, rounds: u32) -> Option<Method> {
    (rounds > 0).then_some(Method::Pbkdf2 { scheme, rounds })
}

/// The numbers of exactly these parameters, which may come in any order.
fn named<const N: usize>(parameters: &str, names: [&str; N]) -> Option<[u32; N]> {
    let parameters: [&str; N] = split(parameters, ',')?;
    let mut values = [0; N];
    for (value, name) in values.iter_mut().zip(names) {
        *value = number(parameters.iter().find_map(|parameter| parameter.strip_prefix(name))?)?;
    }
    Some(values)
}
