//! The crypt(3) family, as crypt(5) describes it.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::GeneralPurpose;
use base64ct::{Base64ShaCrypt, Encoding};

use super::{lenient, number, phc, split};
use crate::method::Method;
use crate::{PasswordHash, Scheme};

const ALPHABET: &str = "./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

pub(super) fn bcrypt(scheme: Scheme, text: &str) -> Option<PasswordHash<'_>> {
    static BCRYPT: GeneralPurpose = lenient(&base64::alphabet::BCRYPT);
    let [cost, rest] = split(text, '$')?;
    let (salt, digest) = rest.split_at_checked(22)?;
    Some(PasswordHash {
        method: Method::Bcrypt { scheme, cost: number(cost).filter(|&cost| cost >= 4)? },
        salt: BCRYPT.decode(salt).ok().filter(|salt| salt.len() == 16)?.into(),
        digest: BCRYPT.decode(digest).ok()?.into(),
    })
}

/// Takes the whole string, prefix included.
pub(super) fn md5(scheme: Scheme, text: &str) -> Option<PasswordHash<'_>> {
    let [_, name, salt, digest] = split(text, '$')?;
    // The crate hashes with no other salt, and a hash that can never pass must not be taken.
    let well_formed = salt.chars().chain(digest.chars()).all(|symbol| ALPHABET.contains(symbol));
    well_formed.then(|| PasswordHash {
        method: Method::Md5Crypt(scheme),
        salt: format!("${}${salt}$", name.to_ascii_lowercase()).into_bytes().into(),
        digest: digest.as_bytes().into(),
    })
}

pub(super) fn sha(scheme: Scheme, text: &str) -> Option<PasswordHash<'_>> {
    let (rounds, text) = match text.strip_prefix("rounds=") {
        Some(text) => {
            let (rounds, text) = text.split_once('$')?;
            (number(rounds)?.max(sha_crypt::Params::ROUNDS_MIN), text)
        }
        None => (5000, text),
    };
    let [salt, digest] = split(text, '$')?;
    let method = Method::ShaCrypt { scheme, rounds };
    Some(PasswordHash { method, salt: salt.as_bytes().into(), digest: decode(digest)? })
}

pub(super) fn yescrypt(_: Scheme, text: &str) -> Option<PasswordHash<'_>> {
    let [parameters, salt, digest] = split(text, '$')?;
    let params: yescrypt::Params = parameters.parse().ok()?;
    // The crate hides the time factor, so it cannot be capped; crypt(3) never sets one.
    let plain =
        yescrypt::Params::new(yescrypt::Mode::default(), params.n(), params.r(), params.p());
    if plain.ok()? != params {
        return None;
    }
    Some(PasswordHash {
        method: Method::Yescrypt(params),
        salt: decode(salt)?,
        digest: decode(digest)?,
    })
}

/// One character of log N, five of r and five of p run straight into the salt.
pub(super) fn scrypt(_: Scheme, text: &str) -> Option<PasswordHash<'_>> {
    let [setting, digest] = split(text, '$')?;
    let little_endian = |range| {
        let mut symbols = str::chars(setting.get(range)?).rev();
        symbols.try_fold(0, |value, symbol| Some(value << 6 | ALPHABET.find(symbol)? as u32))
    };
    Some(PasswordHash {
        method: phc::scrypt_method(
            little_endian(0..1)?,
            little_endian(1..6)?,
            little_endian(6..11)?,
        )?,
        salt: setting.as_bytes().get(11..)?.into(),
        digest: decode(digest)?,
    })
}

fn decode(text: &str) -> Option<Cow<'static, [u8]>> {
    Base64ShaCrypt::decode_vec(text).ok().map(Cow::Owned)
}
