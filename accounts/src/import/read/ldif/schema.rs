//! What each attribute of a directory means here.

use foldhash::HashMap;

use crate::import::read::mapping::{Mapping, Target, looks_like_status, looks_secret};

/// A file with more names than this is not a directory.
const NAMES_MAX: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Dn,
    /// Belongs to the file, not to an entry: `version`, and ldapsearch's `search` and `ref`.
    Framing,
    SearchResult,
    ChangeType,
    Field(Target),
    /// The schema's own password attribute, which a `--map` has not called plain text.
    UserPassword,
    ObjectClass,
    CommonName,
    GroupNumber,
    Member,
    MemberUid,
    MemberOf,
    /// A role of 389 Directory Server, which may lock those who have it.
    HeldRoles,
    Status(Status),
    Secret,
    /// The old server's bookkeeping.
    Operational,
    UnknownStatus,
    Malformed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    EndTime,
    StartTime,
    ShadowExpire,
    ShadowLastChange,
    ShadowMax,
    ShadowInactive,
    SambaFlags,
    SambaKickoff,
    WindowsFlags,
    WindowsExpiry,
}

pub(super) struct Attribute {
    /// As the file first spells it.
    pub name: String,
    pub role: Role,
}

pub(super) struct Schema {
    mappings: Vec<Mapping>,
    attributes: Vec<Attribute>,
    /// Every spelling met, and each in lower case.
    indexes: HashMap<Vec<u8>, usize>,
}

impl Schema {
    pub fn new(mappings: &[Mapping]) -> Self {
        let malformed = Attribute { name: String::new(), role: Role::Malformed };
        Self {
            mappings: mappings.to_vec(),
            attributes: vec![malformed],
            indexes: HashMap::default(),
        }
    }

    pub fn attribute(&mut self, name: &[u8]) -> &Attribute {
        let index = self.indexes.get(name).copied().unwrap_or_else(|| self.learn(name));
        &self.attributes[index]
    }

    /// A `--map` for an attribute that has not been met.
    pub fn unused_mapping(&self) -> Option<&Mapping> {
        self.mappings
            .iter()
            .find(|mapping| !self.attributes.iter().any(|met| mapping.names(base(&met.name))))
    }

    fn learn(&mut self, name: &[u8]) -> usize {
        let is_valid = (1..=255).contains(&name.len())
            && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-;._=".contains(byte));
        if !is_valid || self.indexes.len() >= 2 * NAMES_MAX {
            return 0;
        }
        let next = self.attributes.len();
        let index = *self.indexes.entry(name.to_ascii_lowercase()).or_insert(next);
        self.indexes.insert(name.to_vec(), index);
        if index == next {
            let name = String::from_utf8_lossy(name).into_owned();
            self.attributes.push(Attribute { role: self.role(&name), name });
        }
        index
    }

    fn role(&self, name: &str) -> Role {
        let base = base(name);
        let mapping = self.mappings.iter().rfind(|mapping| mapping.names(base));
        let id_is_mapped = self.mappings.iter().any(|mapping| mapping.target == Target::Id);
        match (base.to_ascii_lowercase().as_str(), mapping) {
            ("dn", _) => Role::Dn,
            (_, Some(mapping)) => Role::Field(mapping.target.clone()),
            ("uid" | "userid", _) if !id_is_mapped => Role::Field(Target::Id),
            ("cn", _) if base == name => Role::CommonName,
            (lowered, _) => match standard_role(lowered) {
                Some(role) => role,
                None if is_harmless(lowered) => Role::Field(Target::profile(name)),
                None if looks_secret(base) => Role::Secret,
                None if looks_like_status(base) => Role::UnknownStatus,
                None => Role::Field(Target::profile(name)),
            },
        }
    }
}

/// Without options such as `;binary`.
fn base(name: &str) -> &str {
    name.split(';').next().unwrap_or(name)
}

fn standard_role(name: &str) -> Option<Role> {
    Some(match name {
        "version" | "search" | "ref" => Role::Framing,
        "result" => Role::SearchResult,
        "changetype" => Role::ChangeType,
        "objectclass" => Role::ObjectClass,
        "userpassword" | "2.5.4.35" => Role::UserPassword,
        "gidnumber" => Role::GroupNumber,
        "member" | "uniquemember" => Role::Member,
        "memberuid" => Role::MemberUid,
        "memberof" | "ismemberof" => Role::MemberOf,
        "nsroledn" | "nsrole" => Role::HeldRoles,
        "pwdaccountlockedtime" => Role::Field(Target::DisabledIfSet),
        "nsaccountlock" | "logindisabled" | "ds-pwp-account-disabled" => {
            Role::Field(Target::Disabled)
        }
        "pwdendtime"
        | "krbprincipalexpiration"
        | "loginexpirationtime"
        | "ds-pwp-account-expiration-time" => Role::Status(Status::EndTime),
        "pwdstarttime" => Role::Status(Status::StartTime),
        "shadowexpire" => Role::Status(Status::ShadowExpire),
        "shadowlastchange" => Role::Status(Status::ShadowLastChange),
        "shadowmax" => Role::Status(Status::ShadowMax),
        "shadowinactive" => Role::Status(Status::ShadowInactive),
        "sambaacctflags" => Role::Status(Status::SambaFlags),
        "sambakickofftime" => Role::Status(Status::SambaKickoff),
        "useraccountcontrol" => Role::Status(Status::WindowsFlags),
        "accountexpires" => Role::Status(Status::WindowsExpiry),
        "krbextradata" | "userpkcs12" | "ipanthash" => Role::Secret,
        "structuralobjectclass"
        | "entrycsn"
        | "entrydn"
        | "entryid"
        | "parentid"
        | "contextcsn"
        | "creatorsname"
        | "modifiersname"
        | "modifytimestamp"
        | "subschemasubentry"
        | "hassubordinates"
        | "numsubordinates"
        | "aci"
        | "control"
        | "pwdchangedtime"
        | "pwdfailuretime"
        | "pwdgraceusetime"
        | "pwdlastsuccess"
        | "pwdpolicysubentry"
        | "pwdreset"
        | "lockouttime"
        | "krblastadminunlock" => Role::Operational,
        _ => return None,
    })
}

/// Their names only sound like a secret or a status.
fn is_harmless(name: &str) -> bool {
    matches!(name, "sshpublickey" | "ipasshpubkey" | "maritalstatus")
}
