//! Each algorithm with its parameters: what it costs, and the call into its crate.

use argon2::{Argon2, Block};
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384, Sha512};

use crate::{DEFAULT_MEMORY_BYTES, MEMORY_BYTES_MAX, Scheme};

/// Argon2's working memory, kept between calls to spare the page faults.
///
/// It keeps at most [`DEFAULT_MEMORY_BYTES`]; a costlier hash allocates for that call alone.
#[derive(Default)]
pub struct Scratch {
    blocks: Vec<Block>,
}

impl Scratch {
    fn argon2(
        &mut self,
        argon2: &Argon2,
        password: &[u8],
        salt: &[u8],
        out: &mut [u8],
    ) -> Option<()> {
        let count = argon2.params().block_count();
        if count * Block::SIZE > DEFAULT_MEMORY_BYTES {
            return argon2.hash_password_into(password, salt, out).ok();
        }
        if self.blocks.len() < count {
            self.blocks.try_reserve_exact(count - self.blocks.len()).ok()?;
            self.blocks.resize(count, Block::default());
        }
        argon2.hash_password_into_with_memory(password, salt, out, &mut self.blocks[..count]).ok()
    }
}

impl std::fmt::Debug for Scratch {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Scratch")
    }
}

/// The `scheme` of a variant is one of its own family: the parsers see to that.
#[derive(Clone)]
pub(crate) enum Method {
    Argon2 {
        algorithm: argon2::Algorithm,
        version: argon2::Version,
        params: argon2::Params,
    },
    Bcrypt {
        scheme: Scheme,
        cost: u32,
    },
    Yescrypt(yescrypt::Params),
    Scrypt(scrypt::Params),
    Pbkdf2 {
        scheme: Scheme,
        rounds: u32,
    },
    ShaCrypt {
        scheme: Scheme,
        rounds: u32,
    },
    /// Its salt is the string up to the digest, and its digest stays encoded.
    Md5Crypt(Scheme),
    OnePass {
        scheme: Scheme,
        salt_first: bool,
    },
}

impl Method {
    pub(crate) fn scheme(&self) -> Scheme {
        match self {
            Self::Argon2 { algorithm: argon2::Algorithm::Argon2id, .. } => Scheme::Argon2id,
            Self::Argon2 { algorithm: argon2::Algorithm::Argon2i, .. } => Scheme::Argon2i,
            Self::Argon2 { algorithm: argon2::Algorithm::Argon2d, .. } => Scheme::Argon2d,
            Self::Yescrypt(_) => Scheme::Yescrypt,
            Self::Scrypt(_) => Scheme::Scrypt,
            Self::Bcrypt { scheme, .. }
            | Self::Pbkdf2 { scheme, .. }
            | Self::ShaCrypt { scheme, .. }
            | Self::Md5Crypt(scheme)
            | Self::OnePass { scheme, .. } => *scheme,
        }
    }

    /// The digest's length, where the algorithm allows only one.
    pub(crate) fn fixed_length(&self) -> Option<usize> {
        match self {
            Self::Argon2 { .. } | Self::Scrypt(_) | Self::Pbkdf2 { .. } => None,
            Self::Bcrypt { .. } => Some(23),
            Self::Yescrypt(_) => Some(32),
            Self::Md5Crypt(_) => Some(22),
            Self::ShaCrypt { scheme, .. } | Self::OnePass { scheme, .. } => {
                Some(digest_bytes(*scheme))
            }
        }
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        match self {
            Self::Argon2 { params, .. } => u64::from(params.m_cost()) * 1024,
            Self::Yescrypt(params) => params.n().saturating_mul(128 * u64::from(params.r())),
            Self::Scrypt(params) => params.n().saturating_mul(128 * u64::from(params.r())),
            _ => 0,
        }
    }

    /// The cap that this method is past, in words. Each allows a few seconds of one core.
    pub(crate) fn exceeded_cap(&self, digest_length: usize) -> Option<&'static str> {
        let memory = self.memory_bytes();
        if memory > MEMORY_BYTES_MAX as u64 {
            return Some("256 MiB of memory");
        }
        let scrypt_like = |r: u32, p: u32| {
            let past = r > 256 || p > 16 || memory * u64::from(p) > 1 << 30;
            (past, "r=256, p=16, and 1 GiB of memory times p")
        };
        let (past, cap) = match self {
            Self::Argon2 { params, .. } => (
                params.p_cost() > 64
                    || params.t_cost() > 256
                    || memory * u64::from(params.t_cost()) > 2 << 30,
                "p=64, t=256, and 2 GiB of memory times t",
            ),
            Self::Bcrypt { cost, .. } => (*cost > 15, "cost 15"),
            Self::Yescrypt(params) => scrypt_like(params.r(), params.p()),
            Self::Scrypt(params) => scrypt_like(params.r(), params.p()),
            Self::Pbkdf2 { scheme, rounds } => {
                let blocks = digest_length.div_ceil(digest_bytes(*scheme)) as u64;
                (blocks * u64::from(*rounds) > 5_000_000, "5,000,000 rounds over all output blocks")
            }
            Self::ShaCrypt { rounds, .. } => (*rounds > 1_000_000, "1,000,000 rounds"),
            Self::Md5Crypt(_) | Self::OnePass { .. } => return None,
        };
        past.then_some(cap)
    }

    /// bcrypt repeats its key with NULs between, and HMAC pads its key with them, so to these
    /// a password with a NUL can equal another one.
    pub(crate) fn confuses_nul(&self) -> bool {
        matches!(
            self,
            Self::Bcrypt { scheme: Scheme::Bcrypt, .. } | Self::Pbkdf2 { .. } | Self::Scrypt(_)
        )
    }

    /// The digest of `password`; `None` if the algorithm cannot run.
    pub(crate) fn derive(
        &self,
        password: &[u8],
        salt: &[u8],
        length: usize,
        scratch: &mut Scratch,
    ) -> Option<Vec<u8>> {
        let mut out = vec![0; length];
        match *self {
            Self::Argon2 { algorithm, version, ref params } => {
                let argon2 = Argon2::new(algorithm, version, params.clone());
                scratch.argon2(&argon2, password, salt, &mut out)?;
            }
            Self::Bcrypt { scheme, cost } => {
                let mut key = match scheme {
                    Scheme::BcryptSha256 => hex::encode(Sha256::digest(password)).into_bytes(),
                    _ => password.to_vec(),
                };
                key.push(0);
                key.truncate(72);
                out = bcrypt::bcrypt(cost, salt.try_into().ok()?, &key).get(..length)?.to_vec();
            }
            Self::Yescrypt(params) => yescrypt::yescrypt(password, salt, &params, &mut out).ok()?,
            Self::Scrypt(params) => scrypt::scrypt(password, salt, &params, &mut out).ok()?,
            Self::Pbkdf2 { scheme, rounds } => match scheme {
                Scheme::Pbkdf2Sha1 => pbkdf2::pbkdf2_hmac::<Sha1>(password, salt, rounds, &mut out),
                Scheme::Pbkdf2Sha256 => {
                    pbkdf2::pbkdf2_hmac::<Sha256>(password, salt, rounds, &mut out)
                }
                _ => pbkdf2::pbkdf2_hmac::<Sha512>(password, salt, rounds, &mut out),
            },
            Self::ShaCrypt { scheme, rounds } => {
                let params = sha_crypt::Params::new(rounds).ok()?;
                out = match scheme {
                    Scheme::Sha256Crypt => {
                        in_crypt_order(&sha_crypt::sha256_crypt(password, salt, params), 2)
                    }
                    _ => in_crypt_order(&sha_crypt::sha512_crypt(password, salt, params), 1),
                };
            }
            Self::Md5Crypt(scheme) => {
                out = md5_crypt(scheme, password, str::from_utf8(salt).ok()?)?
            }
            Self::OnePass { scheme, salt_first } => {
                let input = if salt_first { [salt, password] } else { [password, salt] }.concat();
                out = match scheme {
                    Scheme::Md5 => Md5::digest(input).to_vec(),
                    Scheme::Sha1 => Sha1::digest(input).to_vec(),
                    Scheme::Sha256 => Sha256::digest(input).to_vec(),
                    Scheme::Sha384 => Sha384::digest(input).to_vec(),
                    _ => Sha512::digest(input).to_vec(),
                };
            }
        }
        Some(out)
    }
}

/// The output size of the digest function under `scheme`.
pub(crate) fn digest_bytes(scheme: Scheme) -> usize {
    match scheme {
        Scheme::Md5 => 16,
        Scheme::Sha1 | Scheme::Pbkdf2Sha1 => 20,
        Scheme::Sha256 | Scheme::Pbkdf2Sha256 | Scheme::Sha256Crypt => 32,
        Scheme::Sha384 => 48,
        _ => 64,
    }
}

/// sha-crypt prints its digest in triples, one byte from each third, each triple turned `turn`
/// places further than the last. (The crate's own verifier does this too, but refuses salts
/// that crypt(3) takes.)
fn in_crypt_order(digest: &[u8], turn: usize) -> Vec<u8> {
    let third = digest.len() / 3;
    let triples = (0..third).flat_map(|index| {
        let mut triple = [digest[index], digest[index + third], digest[index + 2 * third]];
        triple.rotate_left(index * turn % 3);
        triple.into_iter().rev()
    });
    triples.chain(digest[3 * third..].iter().copied()).collect()
}

#[expect(deprecated, reason = "the crate warns against new hashes; this one is only compared")]
fn md5_crypt(scheme: Scheme, password: &[u8], setting: &str) -> Option<Vec<u8>> {
    let hash = match scheme {
        Scheme::Apr1 => crypt3_rs::crypt::apr1::hash_with(setting, password),
        _ => crypt3_rs::crypt::md5::hash_with(setting, password),
    };
    Some(hash.ok()?.rsplit('$').next()?.into())
}
