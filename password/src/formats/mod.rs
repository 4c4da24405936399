//! The spellings of hashes. Each parser takes what follows its prefix, and gives `None` for damage.

mod crypt;
mod django;
mod ldap;
mod phc;

use std::borrow::Cow;

use base64::Engine;
use base64::alphabet::{self, Alphabet};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use crate::{HashError, PasswordHash, Scheme};

type Parsed<'a> = Result<PasswordHash<'a>, HashError>;

pub(crate) fn parse(text: &str) -> Parsed<'_> {
    match text.as_bytes().first() {
        Some(b'$') => parse_modular(text),
        Some(b'{') => ldap::parse(text),
        _ => django::parse(text),
    }
}

/// `$name$...`, from crypt(3), PHC or passlib.
fn parse_modular(text: &str) -> Parsed<'_> {
    let parts = text.strip_prefix('$').and_then(|text| text.split_once('$'));
    let (name, rest) = parts.ok_or(HashError::UnknownScheme)?;
    let mut buffer = [0; NAME_BYTES_MAX];
    match lowercase(name, &mut buffer) {
        b"argon2id" => read(Scheme::Argon2id, rest, phc::argon2),
        b"argon2i" => read(Scheme::Argon2i, rest, phc::argon2),
        b"argon2d" => read(Scheme::Argon2d, rest, phc::argon2),
        b"2a" | b"2b" | b"2y" => read(Scheme::Bcrypt, rest, crypt::bcrypt),
        b"1" => read(Scheme::Md5Crypt, text, crypt::md5),
        b"apr1" => read(Scheme::Apr1, text, crypt::md5),
        b"5" => read(Scheme::Sha256Crypt, rest, crypt::sha),
        b"6" => read(Scheme::Sha512Crypt, rest, crypt::sha),
        b"7" => read(Scheme::Scrypt, rest, crypt::scrypt),
        b"y" => read(Scheme::Yescrypt, rest, crypt::yescrypt),
        b"scrypt" => read(Scheme::Scrypt, rest, phc::scrypt),
        b"pbkdf2" | b"pbkdf2-sha1" => read(Scheme::Pbkdf2Sha1, rest, phc::pbkdf2),
        b"pbkdf2-sha256" => read(Scheme::Pbkdf2Sha256, rest, phc::pbkdf2),
        b"pbkdf2-sha512" => read(Scheme::Pbkdf2Sha512, rest, phc::pbkdf2),
        b"2" | b"2x" => Err(HashError::Unsupported("a faulty early bcrypt")),
        b"gy" => Err(HashError::Unsupported("gost-yescrypt")),
        b"p" | b"h" => Err(HashError::Unsupported("phpass")),
        _ => Err(HashError::UnknownScheme),
    }
}

fn read<'a>(
    scheme: Scheme,
    text: &'a str,
    parser: fn(Scheme, &'a str) -> Option<PasswordHash<'a>>,
) -> Parsed<'a> {
    parser(scheme, text).ok_or(HashError::Malformed(scheme))
}

const NAME_BYTES_MAX: usize = 16;

/// Empty for a name longer than any scheme's.
fn lowercase<'a>(name: &str, buffer: &'a mut [u8; NAME_BYTES_MAX]) -> &'a [u8] {
    let Some(lowered) = buffer.get_mut(..name.len()) else { return &[] };
    lowered.copy_from_slice(name.as_bytes());
    lowered.make_ascii_lowercase();
    lowered
}

/// Exactly `N` parts.
fn split<const N: usize>(text: &str, separator: char) -> Option<[&str; N]> {
    let mut parts = text.split(separator);
    let mut fields = [""; N];
    for field in &mut fields {
        *field = parts.next()?;
    }
    parts.next().is_none().then_some(fields)
}

fn number(digits: &str) -> Option<u32> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

/// Writers differ on padding, and some fill a salt's last character at random.
const fn lenient(alphabet: &Alphabet) -> GeneralPurpose {
    let config = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    GeneralPurpose::new(alphabet, config)
}

/// Standard Base64, or passlib's with `.` for `+`.
fn base64(text: &str) -> Option<Cow<'static, [u8]>> {
    static STANDARD: GeneralPurpose = lenient(&alphabet::STANDARD);
    let decoded = STANDARD.decode(text).or_else(|_| STANDARD.decode(text.replace('.', "+")));
    decoded.ok().map(Cow::Owned)
}
