//! One account as a reader gathers it, and its line of JSON. The buffers are reused row by row.

use std::ops::Range;

use authbase_password::{HashError, PasswordHash};
use jiff::Timestamp;
use serde::Serialize;

use super::mapping::Target;
use super::values::{self, DateOrder};

/// Solaris's and the BSDs' spellings of `!`.
const LOCK_PREFIXES: [&str; 3] = ["*LK*", "*LOCKED*", "*NP*"];

#[derive(Default)]
pub(super) struct Draft {
    pub id: String,
    pub disabled: bool,
    pub groups: Vec<String>,
    pub aliases: Vec<String>,
    pub has_plain_password: bool,
    expires_at: Option<Timestamp>,
    /// The JSON field that `secret` goes in.
    secret_field: Option<&'static str>,
    secret: String,
    attributes: Vec<Attribute>,
    /// Every family that a row has named.
    families: Vec<String>,
    text: String,
    /// Whether to spell out the fields in `blanks`.
    overwrite: bool,
    blanks: Blanks,
}

struct Attribute {
    /// An index of `families`.
    family: usize,
    /// The name's first bytes, which settle most comparisons.
    head: u64,
    /// In `text`.
    column: Range<usize>,
    value: Range<usize>,
}

/// The fields that the row has, even if it leaves them false or empty.
#[derive(Clone, Copy, Default)]
struct Blanks {
    disabled: bool,
    expires_at: bool,
    groups: bool,
    aliases: bool,
}

impl Draft {
    pub fn new(overwrite: bool) -> Self {
        Self { overwrite, ..Self::default() }
    }

    pub fn clear(&mut self) {
        self.blanks = Blanks::default();
        self.id.clear();
        self.disabled = false;
        self.groups.clear();
        self.aliases.clear();
        self.has_plain_password = false;
        self.expires_at = None;
        self.secret_field = None;
        self.attributes.clear();
        self.text.clear();
    }

    /// Takes a column's or an attribute's value. An error never quotes it.
    pub fn set(
        &mut self,
        target: &Target,
        value: &str,
        dates: Option<DateOrder>,
    ) -> Result<(), String> {
        self.mention(target);
        let trimmed = value.trim();
        match target {
            Target::Ignore => {}
            Target::Id => trimmed.clone_into(&mut self.id),
            Target::Attribute { .. } if trimmed.is_empty() => {}
            Target::Attribute { family, column } => self.add_attribute(family, column, trimmed),
            Target::Enabled => self.disabled |= !values::boolean(trimmed)?,
            _ if values::is_null(trimmed) => {}
            Target::Disabled => self.disabled |= values::boolean(trimmed)?,
            Target::DisabledIfSet => self.disabled = true,
            Target::ExpiresAt => self.expire_by(values::expiry(trimmed, dates)?),
            Target::Groups => self.groups.extend(values::list(trimmed)),
            Target::Aliases => self.aliases.extend(values::list(trimmed)),
            Target::PasswordHash => self.set_hash(trimmed)?,
            // Many applications keep their hashes in a column named `password`.
            Target::Password if is_hash(trimmed) || is_lock_mark(trimmed) => {
                self.set_hash(trimmed)?
            }
            Target::Password => self.set_secret("password", value)?,
        }
        Ok(())
    }

    /// Notes that the row speaks of a field.
    pub fn mention(&mut self, target: &Target) {
        let blank = match target {
            Target::Disabled | Target::Enabled | Target::DisabledIfSet => &mut self.blanks.disabled,
            Target::ExpiresAt => &mut self.blanks.expires_at,
            Target::Groups => &mut self.blanks.groups,
            Target::Aliases => &mut self.blanks.aliases,
            _ => return,
        };
        *blank = self.overwrite;
    }

    /// Of several dates, the earliest holds.
    pub fn expire_by(&mut self, time: Option<Timestamp>) {
        self.expires_at = self.expires_at.into_iter().chain(time).min();
    }

    /// A hash, or one of the marks that Unix, directories and Django lock an account with.
    pub fn set_hash(&mut self, value: &str) -> Result<(), String> {
        let wrapped = value.get(..7).is_some_and(|prefix| prefix.eq_ignore_ascii_case("{crypt}"));
        let inner = if wrapped { &value[7..] } else { value };
        let unlocked = LOCK_PREFIXES
            .iter()
            .find_map(|mark| inner.strip_prefix(mark))
            .unwrap_or(inner)
            .trim_start_matches('!');
        if unlocked.len() < inner.len() || is_lock_mark(inner) || inner == "NP" {
            self.disabled = true;
            // The account is locked with or without a password to come back to.
            if PasswordHash::parse(unlocked).is_ok() {
                self.set_secret("password_hash", unlocked)?;
            }
        } else if !inner.is_empty() {
            self.set_secret("password_hash", value)?;
        }
        Ok(())
    }

    pub fn has_secret(&self) -> bool {
        self.secret_field.is_some()
    }

    fn set_secret(&mut self, field: &'static str, secret: &str) -> Result<(), String> {
        if self.secret_field.replace(field).is_some() && self.secret != secret {
            return Err("the account has more than one password".into());
        }
        self.has_plain_password = field == "password";
        secret.clone_into(&mut self.secret);
        Ok(())
    }

    pub fn add_attribute(&mut self, family: &str, column: &str, value: &str) {
        let family = self.families.iter().position(|known| known == family).unwrap_or_else(|| {
            self.families.push(family.into());
            self.families.len() - 1
        });
        let head =
            column.bytes().zip((0..8).rev()).map(|(byte, at)| u64::from(byte) << (8 * at)).sum();
        let start = self.text.len();
        self.text.push_str(column);
        self.text.push_str(value);
        let middle = start + column.len();
        let (column, value) = (start..middle, middle..self.text.len());
        self.attributes.push(Attribute { family, head, column, value });
    }

    pub fn write_json(&mut self, out: &mut Vec<u8>) {
        write(out, "{\"id\":", &self.id);
        if let Some(field) = self.secret_field {
            write(out, ",", field);
            write(out, ":", &self.secret);
        }
        if self.disabled || self.blanks.disabled {
            write(out, ",\"disabled\":", self.disabled);
        }
        if self.expires_at.is_some() || self.blanks.expires_at {
            write(out, ",\"expires_at\":", self.expires_at);
        }
        let lists = [
            (",\"groups\":", &mut self.groups, self.blanks.groups),
            (",\"aliases\":", &mut self.aliases, self.blanks.aliases),
        ];
        for (key, names, is_mentioned) in lists {
            if !names.is_empty() || is_mentioned {
                names.sort_unstable();
                names.dedup();
                write(out, key, names);
            }
        }
        self.write_attributes(out);
        out.push(b'}');
    }

    /// A repeated column becomes a list.
    fn write_attributes(&mut self, out: &mut Vec<u8>) {
        if self.attributes.is_empty() {
            return;
        }
        let text = |range: &Range<usize>| &self.text[range.clone()];
        let order = |a: &Attribute, b: &Attribute| {
            let by_head = (a.family, a.head).cmp(&(b.family, b.head));
            by_head.then_with(|| text(&a.column).cmp(text(&b.column)))
        };
        self.attributes.sort_by(order);
        let mut before_family = ",\"attributes\":{";
        for family in self.attributes.chunk_by(|a, b| a.family == b.family) {
            let name = &self.families[family[0].family];
            write(out, std::mem::replace(&mut before_family, "},"), name);
            let mut before_column = ":{";
            for column in family.chunk_by(|a, b| order(a, b).is_eq()) {
                write(out, std::mem::replace(&mut before_column, ","), text(&column[0].column));
                match column {
                    [only] => write(out, ":", text(&only.value)),
                    _ => {
                        write(out, ":", column.iter().map(|it| text(&it.value)).collect::<Vec<_>>())
                    }
                }
            }
        }
        out.extend_from_slice(b"}}");
    }
}

fn write(out: &mut Vec<u8>, before: &str, value: impl Serialize) {
    out.extend_from_slice(before.as_bytes());
    serde_json::to_writer(out, &value).expect("text and numbers always serialise");
}

/// In a known scheme, even if locked, damaged or too costly.
pub(super) fn is_hash(value: &str) -> bool {
    let value = value.trim_start_matches('!');
    let could_be = value.starts_with('{') || value.contains('$');
    could_be
        && !matches!(PasswordHash::parse(value), Err(HashError::UnknownScheme | HashError::TooLong))
}

/// Stands for "no password will do", and must never become one. Django's is `!` and 40 characters.
pub(super) fn is_lock_mark(value: &str) -> bool {
    let is_djangos =
        |rest: &str| rest.len() == 40 && rest.bytes().all(|b| b.is_ascii_alphanumeric());
    (!value.is_empty() && value.bytes().all(|byte| matches!(byte, b'*' | b'!')))
        || LOCK_PREFIXES.iter().any(|prefix| value.starts_with(prefix))
        || value.strip_prefix('!').is_some_and(is_djangos)
}

/// The two parts of `{SCHEME}rest`.
fn split_scheme(value: &str) -> Option<(&str, &str)> {
    value.strip_prefix('{')?.split_once('}').filter(|(name, _)| {
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:".contains(&b))
    })
}

/// Such as `{MD4}...`, but not the list `{staff}`, the ordered value `{0}first` or a template.
pub(super) fn has_scheme_label(value: &str) -> bool {
    split_scheme(value).is_some_and(|(name, rest)| {
        name.starts_with(char::is_alphabetic) && !rest.is_empty() && !rest.contains([' ', '{'])
    })
}

/// Shaped like a hash, perhaps of a scheme that is not known here.
pub(super) fn resembles_hash(value: &str) -> bool {
    let digits = value.trim_start_matches(['*', '!']).trim_start_matches("\\x");
    let is_old_mysql = digits.len() == 16 && digits.bytes().all(|b| b.is_ascii_hexdigit());
    split_scheme(value).is_some()
        || is_old_mysql
        || (value.len() > 20 && value.matches('$').count() >= 2 && !value.contains(' '))
        || (digits.len() >= 32 && digits.bytes().all(|b| b.is_ascii_hexdigit() || b == b':'))
        || (value.len() >= 24 && value.len().is_multiple_of(4) && value.ends_with('='))
}
