//! The second factor: RFC 6238 with SHA-1, six digits and 30-second steps.

use authbase_model::Compare::Equal;
use authbase_model::Condition::{Absent, Bytes, Present};
use authbase_model::{Mutation, Op};
use authbase_router::random_bytes;
use data_encoding::BASE32_NOPAD;
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Serialize;
use sha1::Sha1;
use subtle::ConstantTimeEq;

use crate::layout::*;
use crate::{Account, Accounts, Error, Request, Time, UserId};

const STEP_MS: i64 = 30_000;
const SEED_BYTES: usize = 20;

/// The only reply that ever shows a seed.
#[derive(Serialize, JsonSchema)]
pub struct Enrolment {
    /// Base32.
    pub secret: String,
    /// For a QR code.
    pub uri: String,
}

pub fn encode_seed(seed: &[u8]) -> String {
    BASE32_NOPAD.encode(seed)
}

/// Takes base32 in either case, with or without padding and spaces.
pub fn decode_seed(text: &str) -> Result<Vec<u8>, Error> {
    let text = text.replace([' ', '='], "").to_ascii_uppercase();
    let seed = BASE32_NOPAD.decode(text.as_bytes()).ok();
    seed.filter(|seed| (10..=64).contains(&seed.len()))
        .ok_or_else(|| Error::invalid("a TOTP seed is 10 to 64 bytes in base32"))
}

/// The code that an authenticator shows at a time.
pub fn code_at(seed: &[u8], time: Time) -> String {
    let mac = Hmac::<Sha1>::new_from_slice(seed).expect("HMAC takes any key");
    let digest = mac.chain_update((time.0 / STEP_MS).to_be_bytes()).finalize().into_bytes();
    let at = usize::from(digest[19] & 0xf);
    let number = u32::from_be_bytes([digest[at], digest[at + 1], digest[at + 2], digest[at + 3]]);
    format!("{:06}", (number & 0x7fff_ffff) % 1_000_000)
}

/// The latest step, of the current one and its neighbours, that has this code.
pub(crate) fn matching_step(seed: &[u8], code: &str, now: Time) -> Option<i64> {
    let code = code.replace(' ', "");
    let step = now.0 / STEP_MS;
    let matches =
        |step: &i64| code_at(seed, Time(step * STEP_MS)).as_bytes().ct_eq(code.as_bytes()).into();
    (step - 1..=step + 1).filter(matches).max()
}

impl Accounts {
    /// Hands out a seed, which counts for nothing until it is confirmed.
    pub async fn enrol_totp(&self, id: &UserId, request: Request) -> Result<Enrolment, Error> {
        let enrolled = || Error::Conflict("TOTP is enrolled already; remove it first".into());
        let seed = random_bytes::<SEED_BYTES>();
        let guard = [Present(BORN), Absent(TOTP_SEED)];
        let mutation = Mutation::builder().case(&guard, &[Op::Put(TOTP_PENDING, &seed)]).build();
        let outcome = self.write(id, request, mutation).await?;
        let secret = match outcome {
            Some(outcome) if !outcome.replayed => encode_seed(&seed),
            // A stored answer holds no secret, so a resent request reads the seed it stored.
            _ => {
                let row = self.row(id).await?;
                row.cell(BORN).ok_or(Error::NotFound)?;
                let stored_at = outcome.map(|outcome| outcome.stamp.millis());
                let own = row.cell(TOTP_PENDING).filter(|cell| Some(cell.timestamp) == stored_at);
                encode_seed(own.ok_or_else(enrolled)?.value)
            }
        };
        let label = utf8_percent_encode(id.as_str(), NON_ALPHANUMERIC);
        let uri = format!("otpauth://totp/authbase:{label}?secret={secret}&issuer=authbase");
        Ok(Enrolment { secret, uri })
    }

    /// From now on every login needs a code. Sessions begun without one end.
    pub async fn confirm_totp(
        &self,
        id: &UserId,
        code: &str,
        request: Request,
    ) -> Result<(), Error> {
        let attempt = async || {
            let row = self.row(id).await?;
            let account = Account::read(&row);
            account.born.ok_or(Error::NotFound)?;
            let nothing = || Error::Conflict("no TOTP enrolment is waiting to be confirmed".into());
            let seed = account.totp_pending.ok_or_else(nothing)?;
            let step = matching_step(seed, code, Time::now());
            let step = step.ok_or_else(|| Error::invalid("the code is wrong, or out of date"))?;
            let mut ops = vec![
                Op::Put(TOTP_SEED, seed),
                Op::Delete(TOTP_PENDING),
                Op::PutNumber(TOTP_STEP, step),
                Op::Increment(VERSION, 1),
            ];
            ops.extend(END_SESSIONS);
            let mutation = Mutation::builder().case(&[Bytes(TOTP_PENDING, Equal, seed)], &ops);
            self.write(id, request, mutation.returning(&[EPOCH]).build()).await
        };
        let outcome = self.settle(id, request, attempt).await?;
        self.sessions.note_epoch(id, &outcome);
        Ok(())
    }

    pub async fn remove_totp(&self, id: &UserId, request: Request) -> Result<(), Error> {
        let remove = [Op::Delete(TOTP_SEED), Op::Delete(TOTP_STEP), Op::Increment(VERSION, 1)];
        let mutation = Mutation::builder()
            .case(&[Present(TOTP_SEED)], &remove)
            .case(&[Present(BORN)], &[Op::Delete(TOTP_PENDING)]);
        self.write(id, request, mutation.build()).await?.map(drop).ok_or(Error::NotFound)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEED: &[u8] = b"12345678901234567890";

    #[test]
    fn codes_are_those_of_rfc_6238() {
        for (seconds, code) in
            [(59, "287082"), (1_111_111_109, "081804"), (20_000_000_000, "353130")]
        {
            assert_eq!(code_at(SEED, Time(seconds * 1000)), code);
        }
    }

    #[test]
    fn a_code_passes_one_step_either_side() {
        let passes =
            |step| matching_step(SEED, "081 804", Time(1_111_111_109_000 + step * STEP_MS));
        let own = Some(1_111_111_109 / 30);
        assert_eq!([-2, -1, 0, 1, 2].map(passes), [None, own, own, own, None]);
        assert_eq!(matching_step(SEED, "81804", Time(1_111_111_109_000)), None);
    }
}
