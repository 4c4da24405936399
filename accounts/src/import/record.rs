//! One line of a batch: an edit's fields, and the state that only an import may set. No I/O.

use authbase_model::{Op, Table};
use authbase_password::{PasswordHash, PolicyError, check_new_password};
use serde::Deserialize;

use super::{Mode, ROW_BYTES_MAX};
use crate::layout::*;
use crate::{
    Account, Attributes, Credential, Edit, Error, Secret, Time, UserEdit, UserId, present, totp,
};

/// What JSON carries exactly, and far from where a counter would overflow.
const COUNTER_MAX: i64 = 1 << 53;
const MESSAGE_CHARS_MAX: usize = 300;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    id: String,
    #[serde(default, deserialize_with = "present")]
    disabled: Option<Option<bool>>,
    #[serde(default, deserialize_with = "present")]
    expires_at: Option<Option<Time>>,
    #[serde(default, deserialize_with = "present")]
    aliases: Option<Option<Vec<String>>>,
    #[serde(default, deserialize_with = "present")]
    groups: Option<Option<Vec<String>>>,
    #[serde(default, deserialize_with = "present")]
    attributes: Option<Option<Attributes>>,
    #[serde(default, deserialize_with = "present")]
    password: Option<Option<Secret>>,
    #[serde(default, deserialize_with = "present")]
    password_hash: Option<Option<Secret>>,
    version: Option<i64>,
    login: Option<Login>,
    credential: Option<StoredCredential>,
    totp: Option<bool>,
    totp_seed: Option<Secret>,
    totp_step: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Login {
    count: i64,
    last_success: Option<Time>,
    failures: i64,
    locked_until: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StoredCredential {
    version: i64,
    #[serde(deserialize_with = "present")]
    hash: Option<Option<Secret>>,
    normalized: bool,
}

pub(super) struct Record {
    pub id: UserId,
    pub edit: Edit,
    version: i64,
    pub credential_version: i64,
    login: Option<Login>,
    /// `Some(None)` removes the second factor.
    totp_seed: Option<Option<Vec<u8>>>,
    totp_step: i64,
}

impl Record {
    /// Checks all that does not depend on other rows.
    pub fn parse(json: &[u8], users: &Table, mode: Mode) -> Result<Self, Error> {
        if json.len() > ROW_BYTES_MAX {
            return Err(Error::Invalid(format!("the row is longer than {ROW_BYTES_MAX} bytes")));
        }
        let text = str::from_utf8(json).ok().filter(|text| text.starts_with('{'));
        let text = text.ok_or_else(|| Error::invalid("the line is not a JSON object in UTF-8"))?;
        let mut line: Line = serde_json::from_str(text).map_err(without_values)?;
        let id = UserId::parse(&line.id)?;
        let stored = line.credential.unwrap_or_default();
        if stored.hash.is_some() && line.password_hash.is_some() {
            return Err(Error::invalid("give password_hash or credential.hash, not both"));
        }
        let hash = line.password_hash.or(stored.hash);
        let old_password = match &line.password {
            Some(Some(password)) if !matches!(hash, Some(Some(_))) => old_password(password, mode)?,
            _ => None,
        };
        // Many directories have the mail address as the ID too.
        if let Some(Some(aliases)) = &mut line.aliases {
            aliases.retain(|alias| UserId::parse(alias).as_ref() != Ok(&id));
        }
        let mut edit = UserEdit {
            disabled: line.disabled,
            expires_at: line.expires_at,
            aliases: line.aliases,
            groups: line.groups,
            attributes: line.attributes,
            password: line.password.filter(|_| old_password.is_none()),
            password_hash: hash,
        }
        .validate()?;
        edit.credential = old_password.or(edit.credential);
        if let Some(Credential::Hash { normalized, .. }) = &mut edit.credential {
            *normalized = stored.normalized;
        }
        check_families(&edit, users)?;

        let record = Self {
            id,
            edit,
            version: line.version.unwrap_or(0),
            credential_version: stored.version,
            login: line.login,
            totp_seed: second_factor(line.totp, line.totp_seed)?,
            totp_step: line.totp_step.unwrap_or(0),
        };
        record.check_counters()?;
        record.check_size(&Account::default())?;
        Ok(record)
    }

    fn check_counters(&self) -> Result<(), Error> {
        let (count, failures) =
            self.login.as_ref().map_or((0, 0), |login| (login.count, login.failures));
        let counters = [self.version, self.credential_version, self.totp_step, count, failures];
        if counters.iter().all(|counter| (0..=COUNTER_MAX).contains(counter)) {
            return Ok(());
        }
        Err(Error::Invalid(format!("a version or a count is from 0 to {COUNTER_MAX}")))
    }

    pub fn check_size(&self, current: &Account<'_>) -> Result<(), Error> {
        if self.edit.overfills(current) {
            return Err(Error::Invalid(format!(
                "a user has at most {} bytes",
                crate::ATTRIBUTES_BYTES_MAX
            )));
        }
        Ok(())
    }

    pub fn has_plain_password(&self) -> bool {
        matches!(self.edit.credential, Some(Credential::Plain(_)))
    }

    pub fn aliases(&self) -> &[UserId] {
        self.edit.aliases.as_deref().unwrap_or_default()
    }

    /// The operations to run after the edit's own.
    pub fn add_state_ops<'a>(&'a self, current: &Account<'_>, now: Time, ops: &mut Vec<Op<'a>>) {
        // An ID with a past here keeps its own versions. Increments can never lower one.
        if current.version == 0 {
            let has_password = !matches!(self.edit.credential, None | Some(Credential::Removed));
            let gaps = [
                (VERSION, self.version - 1),
                (BORN, self.version - 1),
                (CREDENTIAL_VERSION, self.credential_version - i64::from(has_password)),
            ];
            ops.extend(
                gaps.into_iter()
                    .filter(|&(_, gap)| gap > 0)
                    .map(|(column, gap)| Op::Increment(column, gap)),
            );
        }
        if let Some(login) = &self.login {
            let cells = [
                (LOGIN_COUNT, Some(login.count).filter(|&count| count > 0)),
                (FAILURES, Some(login.failures).filter(|&count| count > 0)),
                (LAST_SUCCESS, login.last_success.map(|time| time.0)),
                (LOCKED_UNTIL, login.locked_until.map(|time| time.0)),
            ];
            ops.extend(cells.map(|(column, value)| {
                value.map_or(Op::Delete(column), |value| Op::PutNumber(column, value))
            }));
        }
        if let Some(seed) =
            self.totp_seed.as_ref().filter(|seed| seed.as_deref() != current.totp_seed)
        {
            ops.push(
                seed.as_deref().map_or(Op::Delete(TOTP_SEED), |seed| Op::Put(TOTP_SEED, seed)),
            );
            ops.extend([Op::Delete(TOTP_PENDING), Op::PutNumber(TOTP_STEP, self.totp_step)]);
            if current.exists() && !self.edit.ends_sessions(current, now) {
                ops.extend(END_SESSIONS);
            }
        }
    }
}

/// `Some` for a password that is taken although the policy would refuse it as a new one.
fn old_password(password: &Secret, mode: Mode) -> Result<Option<Credential>, Error> {
    if PasswordHash::parse(password.expose()).is_ok() {
        return Err(Error::invalid("the password is a hash: give it as password_hash"));
    }
    match check_new_password(password.expose()) {
        Err(PolicyError::TooShort) if password.expose().is_empty() => {
            Err(Error::invalid("the password is empty"))
        }
        Err(PolicyError::TooShort) if mode.allow_short_passwords => {
            Ok(Some(Credential::Plain(password.clone())))
        }
        Err(error @ PolicyError::TooShort) => Err(Error::Invalid(format!(
            "{error}; --allow-short-passwords keeps shorter ones that are in use"
        ))),
        _ => Ok(None),
    }
}

fn second_factor(
    enrolled: Option<bool>,
    seed: Option<Secret>,
) -> Result<Option<Option<Vec<u8>>>, Error> {
    match (enrolled, seed) {
        (Some(true), None) => Err(Error::invalid(
            "the account has a second factor but the row has no totp_seed: write the file with `authbase export`",
        )),
        (Some(false), Some(_)) => Err(Error::invalid("the row has a totp_seed, but totp is false")),
        (_, Some(seed)) => Ok(Some(Some(totp::decode_seed(seed.expose())?))),
        (enrolled, None) => Ok(enrolled.map(|_| None)),
    }
}

/// The store would refuse an unknown family too, but a dry run does not ask it.
fn check_families(edit: &Edit, users: &Table) -> Result<(), Error> {
    let mut names = edit.attributes.iter().flatten().flat_map(Attributes::keys);
    match names.find(|name| users.family(name.as_bytes()).is_none()) {
        Some(name) => Err(authbase_router::StoreError::from(
            authbase_model::Refusal::UnknownFamily(name.to_string()),
        )
        .into()),
        None => Ok(()),
    }
}

/// Serde quotes a value of the wrong type, and that may be a secret in the wrong field.
fn without_values(error: serde_json::Error) -> Error {
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    let message = match message.rsplit_once(", expected ") {
        Some((_, expected)) if message.starts_with("invalid") => format!("expected {expected}"),
        _ => message.chars().take(MESSAGE_CHARS_MAX).collect(),
    };
    Error::Invalid(format!("{message}, at column {}", error.column()))
}
