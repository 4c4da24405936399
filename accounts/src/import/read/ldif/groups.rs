//! Who is in which group, from a first pass over the file.
//!
//! Groups often follow their members. Knowing them first lets each account be written whole,
//! in one step, so an import that is cut short leaves no account half made.

use std::io;

use foldhash::{HashMap, HashSet};

use super::dn;
use super::roles::LockedRoles;
use super::schema::{Role, Schema};
use super::syntax::Parser;
use crate::import::read::fingerprints::{Fingerprint, Fingerprints};
use crate::import::read::mapping::Target;

const GROUP_CLASSES: [&str; 4] = ["posixGroup", "groupOfNames", "groupOfUniqueNames", "group"];

/// The ways a group points at a member.
#[derive(Clone, Copy, Hash)]
enum Key<'a> {
    Dn(&'a str),
    Uid(&'a str),
    PrimaryGroup(&'a str),
}

#[derive(Default)]
pub(super) struct Groups {
    /// `None` for a group that is left out.
    names: Vec<Option<String>>,
    /// Each member's list of groups: 0 for none, or one more than an index of `links`.
    members: Fingerprints,
    /// A group and the rest of its list. Members of the same groups share one list.
    links: Vec<(u32, u32)>,
    /// The lists that the group being read has made, by the list that they extend.
    extended: HashMap<u32, u32>,
    dns: HashSet<String>,
    /// Groups known only from `memberOf`.
    outside: HashSet<String>,
    lines_by_name: HashMap<String, u64>,
    /// Why a group is left out, by the line of its entry.
    pub problems: HashMap<u64, String>,
    /// The file speaks of groups, so an account that it puts in none has none.
    pub are_given: bool,
    pub locked_roles: LockedRoles,
}

#[derive(Default)]
struct Entry {
    line: u64,
    dn: String,
    common_name: String,
    group_number: String,
    has_members: bool,
    is_posix_group: bool,
    is_nested_role: bool,
    roles: Vec<String>,
    problem: Option<&'static str>,
}

impl Groups {
    pub fn collect(mut parser: Parser, schema: &mut Schema) -> io::Result<Self> {
        let mut groups = Self::default();
        let mut entry = Entry::default();
        while parser.advance()? {
            let role = &schema.attribute(parser.name()).role;
            match role {
                Role::Dn => {
                    groups.finish(&mut entry);
                    entry.line = parser.number;
                    entry.dn.push_str(parser.value().unwrap_or_default());
                }
                Role::CommonName if entry.common_name.is_empty() => {
                    entry.common_name.push_str(parser.value().unwrap_or_default());
                }
                Role::GroupNumber => {
                    parser.value().unwrap_or_default().clone_into(&mut entry.group_number)
                }
                Role::ObjectClass => {
                    let class = parser.value().unwrap_or_default();
                    let is = |name: &str| class.eq_ignore_ascii_case(name);
                    entry.is_posix_group |= is("posixGroup");
                    entry.is_nested_role |= is("nsNestedRoleDefinition");
                    groups.are_given |= GROUP_CLASSES.into_iter().any(is);
                }
                Role::HeldRoles => entry.roles.extend(parser.value().ok().map(String::from)),
                Role::MemberOf | Role::Field(Target::Groups) => groups.are_given = true,
                Role::ChangeType
                    if !parser.value().is_ok_and(|kind| kind.eq_ignore_ascii_case("add")) =>
                {
                    entry.problem = Some("it is a change, not an entry");
                }
                Role::Member | Role::MemberUid => {
                    (entry.has_members, groups.are_given) = (true, true);
                    if parser.after_gap {
                        entry.problem = Some("members follow a blank line");
                    }
                    match parser.value() {
                        Ok(uid) if *role == Role::MemberUid => groups.add(Key::Uid(uid)),
                        // A uniqueMember may end in #'0101'B.
                        Ok(name) => groups
                            .add(Key::Dn(&dn::normalize(name.split("#'").next().unwrap_or(name)))),
                        Err(_) => entry.problem = Some("a member is not text"),
                    }
                }
                _ => {}
            }
        }
        groups.finish(&mut entry);
        groups.locked_roles.resolve();
        Ok(groups)
    }

    /// Adds a member to the group being read, whose name may come later.
    fn add(&mut self, member: Key<'_>) {
        let group = self.names.len() as u32;
        let list = self.members.get_or_insert(Fingerprint::of(member), 0);
        *list = *self.extended.entry(*list).or_insert_with(|| {
            self.links.push((group, *list));
            self.links.len() as u32
        });
    }

    fn finish(&mut self, entry: &mut Entry) {
        if entry.is_posix_group && !entry.group_number.is_empty() {
            self.add(Key::PrimaryGroup(&entry.group_number));
        }
        if entry.has_members || entry.is_posix_group {
            let name = self.name(entry).map_err(|problem| {
                self.problems.insert(entry.line, format!("the group is left out: {problem}"));
            });
            self.names.push(name.ok());
            self.dns.insert(dn::normalize(&entry.dn));
            self.extended = HashMap::default();
        }
        let roles = std::mem::take(&mut entry.roles);
        if std::mem::take(&mut entry.is_nested_role) {
            self.locked_roles.nest(&entry.dn, roles);
        }
        entry.dn.clear();
        entry.common_name.clear();
        entry.group_number.clear();
        (entry.has_members, entry.is_posix_group, entry.problem) = (false, false, None);
    }

    fn name(&mut self, entry: &Entry) -> Result<String, String> {
        if let Some(problem) = entry.problem {
            return Err(problem.into());
        }
        let (kind, leading) = dn::leading(&entry.dn);
        let is_named_by_dn = kind.eq_ignore_ascii_case("cn") || entry.common_name.is_empty();
        let name = if is_named_by_dn { leading } else { entry.common_name.clone() };
        // Merging two groups would give each one's members the other's rights.
        match *self.lines_by_name.entry(name.to_lowercase()).or_insert(entry.line) {
            line if line == entry.line => Ok(name),
            line => Err(format!("the one on line {line} has the same name")),
        }
    }

    pub fn of_account(&self, name: &str, uid: &str, group_number: &str, out: &mut Vec<String>) {
        if self.links.is_empty() {
            return;
        }
        for key in [Key::Dn(&dn::normalize(name)), Key::Uid(uid), Key::PrimaryGroup(group_number)] {
            let mut list = self.members.get(Fingerprint::of(key)).unwrap_or(0);
            while let Some(index) = list.checked_sub(1) {
                let (group, rest) = self.links[index as usize];
                out.extend(self.names[group as usize].clone());
                list = rest;
            }
        }
    }

    /// The group that a `memberOf` adds. None if the file has the group, as its entry decides;
    /// an error if another group has the name.
    pub fn named_by(&mut self, group_dn: &str, line: u64) -> Result<Option<String>, String> {
        let normalized = dn::normalize(group_dn);
        if self.dns.contains(&normalized) {
            return Ok(None);
        }
        let (_, name) = dn::leading(group_dn);
        if !self.outside.contains(&normalized) {
            if let Some(first) = self.lines_by_name.get(&name.to_lowercase()) {
                return Err(format!("line {first} has another group of the same name"));
            }
            self.lines_by_name.insert(name.to_lowercase(), line);
            self.outside.insert(normalized);
        }
        Ok(Some(name))
    }
}
