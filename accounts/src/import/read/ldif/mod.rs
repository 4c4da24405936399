//! LDIF from slapcat or ldapsearch: people become accounts, and group entries their groups.
//!
//! Invariant: an entry ends only at the next `dn`. Otherwise a stray blank line could cut an
//! account off from the attribute that locks it.

mod dn;
mod groups;
mod roles;
mod schema;
mod status;
mod syntax;
#[cfg(test)]
mod tests;

use std::io;

use jiff::Timestamp;

use self::groups::Groups;
use self::schema::{Attribute, Role, Schema};
use self::syntax::{NoText, Parser};
use super::draft::{Draft, has_scheme_label, is_hash, is_lock_mark, resembles_hash};
use super::lines::{self, Lines};
use super::mapping::Target;
use super::unix::Ageing;
use super::{DateOrder, Notes, Options, ReadError, Row, Rows};
use crate::import::ROW_BYTES_MAX;
use crate::layout::PROFILE;

const PERSON_CLASSES: [&str; 6] =
    ["person", "organizationalPerson", "inetOrgPerson", "posixAccount", "account", "user"];

pub(super) struct Ldif {
    parser: Parser,
    /// The parser is on an attribute that no entry has taken yet.
    has_attribute: bool,
    schema: Schema,
    groups: Groups,
    entry: Entry,
    date_order: Option<DateOrder>,
}

/// What is known of the entry being read, besides the draft.
#[derive(Default)]
struct Entry {
    dn: String,
    group_number: String,
    other_ids: Vec<String>,
    ageing: Ageing,
    is_person: bool,
    /// Of the values kept.
    bytes: usize,
    notes: Vec<String>,
    /// Matters only if the entry is an account.
    problem: Option<String>,
    /// Matters whatever the entry is.
    damage: Option<String>,
}

impl Ldif {
    /// Opens the file twice.
    pub fn new(
        mut open: impl FnMut() -> io::Result<Lines>,
        options: &Options,
    ) -> Result<Self, ReadError> {
        let mut schema = Schema::new(&options.mappings);
        let groups = Groups::collect(Parser::new(open()?), &mut schema)?;
        if let Some(mapping) = schema.unused_mapping() {
            return Err(ReadError::Unclear(format!(
                "--map names {:?}, but no entry has that attribute",
                mapping.name
            )));
        }
        let mut parser = Parser::new(open()?);
        let has_attribute = parser.advance()?;
        Ok(Self {
            parser,
            has_attribute,
            schema,
            groups,
            entry: Entry::default(),
            date_order: options.date_order,
        })
    }

    /// Reads up to the next `dn` or search result.
    fn read_entry(&mut self, draft: &mut Draft) -> Result<(), ReadError> {
        draft.clear();
        let mut dn = std::mem::take(&mut self.entry.dn);
        dn.clear();
        self.entry = Entry { dn, ..Entry::default() };
        let start = self.parser.number;
        let mut ended = self.schema.attribute(self.parser.name()).role != Role::Dn;
        while self.has_attribute {
            let number = self.parser.number;
            let attribute = self.schema.attribute(self.parser.name());
            ended |= self.parser.after_gap && number != start;
            match attribute.role {
                Role::Dn if number != start => break,
                Role::SearchResult if ended && number != start => break,
                Role::SearchResult if ended => {
                    if !self.parser.value().is_ok_and(|result| result.starts_with('0')) {
                        self.entry.damage("the search that wrote this file did not finish, so entries are missing");
                    }
                }
                Role::Framing if ended => {}
                Role::Malformed => {
                    self.entry.damage(format!("line {number} is not `attribute: value`"))
                }
                _ if ended => self
                    .entry
                    .damage(format!("line {number} is in no entry: a dn must follow a blank line")),
                _ => match self.parser.value() {
                    Ok(value) if attribute.role == Role::MemberOf => {
                        match self.groups.named_by(value, number) {
                            Ok(group) => draft.groups.extend(group),
                            Err(reason) => self.entry.problem(attribute, &reason),
                        }
                    }
                    Ok(value) => {
                        draft.disabled |= attribute.role == Role::HeldRoles
                            && self.groups.locked_roles.contains(value);
                        if let Err(reason) =
                            self.entry.take(attribute, value, draft, self.date_order)
                        {
                            self.entry.problem(attribute, &reason);
                        }
                    }
                    Err(why) => self.entry.miss(attribute, why),
                },
            }
            self.has_attribute = self.parser.advance()?;
        }
        Ok(())
    }

    /// False for an entry that is no account.
    fn finish_entry(
        &mut self,
        line: u64,
        draft: &mut Draft,
        notes: &mut Notes,
    ) -> Result<bool, String> {
        let entry = &mut self.entry;
        if let Some(reason) = entry.damage.take().or_else(|| self.groups.problems.remove(&line)) {
            return Err(reason);
        }
        if draft.id.is_empty() && !entry.is_person {
            if draft.has_secret() {
                notes.add("skipped an entry that has a password but is no person and has no uid");
            }
            return Ok(false);
        }
        if let Some(reason) = entry.problem.take() {
            return Err(reason);
        }
        if draft.id.is_empty() {
            return Err(
                "the person has no uid: name the ID's attribute with --map ATTRIBUTE=id".into()
            );
        }
        if !entry.other_ids.is_empty() {
            entry.choose_id(draft)?;
        }
        draft.expire_by(entry.ageing.lapsed(Timestamp::now()));
        if self.groups.are_given {
            draft.mention(&Target::Groups);
        }
        self.groups.of_account(&entry.dn, &draft.id, &entry.group_number, &mut draft.groups);
        entry.notes.iter().for_each(|note| notes.add(note));
        Ok(true)
    }
}

impl Rows for Ldif {
    fn next(
        &mut self,
        draft: &mut Draft,
        out: &mut Vec<u8>,
        notes: &mut Notes,
    ) -> Result<Option<Row>, ReadError> {
        while self.has_attribute {
            let line = self.parser.number;
            self.read_entry(draft)?;
            match self.finish_entry(line, draft, notes) {
                Ok(false) => continue,
                Ok(true) => draft.write_json(out),
                Err(reason) => return Ok(Some(Row::rejected(line, reason))),
            }
            return Ok(Some(Row::read(line)));
        }
        Ok(None)
    }
}

impl Entry {
    fn damage(&mut self, reason: impl Into<String>) {
        self.damage.get_or_insert_with(|| reason.into());
    }

    fn problem(&mut self, attribute: &Attribute, reason: &str) {
        self.problem.get_or_insert_with(|| format!("{}: {reason}", attribute.name));
    }

    fn drop_value(&mut self, attribute: &Attribute, why: &str) {
        let note = format!("dropped {}: {why}", attribute.name);
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    fn take(
        &mut self,
        attribute: &Attribute,
        value: &str,
        draft: &mut Draft,
        dates: Option<DateOrder>,
    ) -> Result<(), String> {
        match &attribute.role {
            Role::Operational | Role::Member | Role::MemberUid | Role::Field(Target::Ignore) => {
                return Ok(());
            }
            Role::Secret => {
                self.drop_value(attribute, "it may hold a secret");
                return Ok(());
            }
            _ => self.bytes += value.len() + attribute.name.len(),
        }
        if self.bytes > ROW_BYTES_MAX {
            return Err(lines::overlong());
        }
        match &attribute.role {
            Role::Dn => self.dn.push_str(value),
            Role::ChangeType if value.eq_ignore_ascii_case("add") => {}
            Role::ChangeType => self
                .damage("the record is a change, not an entry: export with slapcat or ldapsearch"),
            Role::UserPassword
                if value.is_empty()
                    || [resembles_hash, is_lock_mark, is_hash].iter().any(|is| is(value)) =>
            {
                draft.set_hash(value.trim())?
            }
            Role::UserPassword => {
                return Err("it names no hash scheme; if it is plain text, pass --map userPassword=password".into());
            }
            Role::Field(Target::Password) if value.starts_with('{') && resembles_hash(value) => {
                draft.set_hash(value.trim())?;
            }
            Role::Field(Target::Id) if !draft.id.is_empty() => self.other_ids.push(value.into()),
            Role::Field(Target::Attribute { .. }) if is_hash(value) || has_scheme_label(value) => {
                self.drop_value(attribute, "it holds a password hash")
            }
            Role::Field(Target::Aliases) => {
                draft.aliases.push(value.into());
                draft.add_attribute(PROFILE, &attribute.name, value);
            }
            Role::Field(Target::Groups) => draft.groups.push(value.into()),
            Role::Field(Target::ExpiresAt) => match status::generalized_time(value) {
                Ok(time) => draft.expire_by(time),
                Err(_) => draft.set(&Target::ExpiresAt, value, dates)?,
            },
            Role::Field(target) => draft.set(target, value, dates)?,
            Role::Status(status) => status::apply(*status, value, draft, &mut self.ageing)?,
            Role::UnknownStatus => {
                return Err(format!(
                    "it looks like an account status: say what it is with --map {}=TARGET",
                    attribute.name
                ));
            }
            role => {
                if *role == Role::GroupNumber {
                    value.clone_into(&mut self.group_number);
                }
                self.is_person |= *role == Role::ObjectClass
                    && PERSON_CLASSES.iter().any(|class| class.eq_ignore_ascii_case(value));
                draft.add_attribute(PROFILE, &attribute.name, value);
            }
        }
        Ok(())
    }

    /// A value that is not text: the account can do without a photo, but not without its lock.
    fn miss(&mut self, attribute: &Attribute, why: NoText) {
        match (&attribute.role, why) {
            (
                Role::Operational | Role::Member | Role::MemberUid | Role::Field(Target::Ignore),
                _,
            ) => {}
            (Role::Secret, _) => self.drop_value(attribute, "it may hold a secret"),
            (
                Role::Field(Target::Attribute { .. }),
                NoText::Binary | NoText::Url | NoText::Overlong,
            ) => {
                self.drop_value(attribute, &format!("it is {}", why.describe()));
            }
            (Role::Dn | Role::Field(Target::Id), _) => {
                self.damage(format!("{} is {}", attribute.name, why.describe()))
            }
            _ => self.problem(attribute, &format!("the value is {}", why.describe())),
        }
    }

    /// Of several IDs, the one in the entry's name is the account's; the rest go to the profile.
    fn choose_id(&mut self, draft: &mut Draft) -> Result<(), String> {
        self.other_ids.push(std::mem::take(&mut draft.id));
        let (kind, named) = dn::leading(&self.dn);
        let at = self.other_ids.iter().position(|id| id.to_lowercase() == named.to_lowercase());
        draft.id = self
            .other_ids
            .remove(at.ok_or("the entry has several IDs, and its dn has none of them")?);
        self.other_ids.iter().for_each(|id| draft.add_attribute(PROFILE, kind, id));
        Ok(())
    }
}
