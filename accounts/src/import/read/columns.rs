//! A CSV header: what each of its columns means.

use super::ReadError;
use super::mapping::{Mapping, TARGETS, Target, looks_like_status, looks_secret, squeeze};

pub(super) struct Column {
    pub name: String,
    /// `None` for a column with no name, which must stay empty.
    pub target: Option<Target>,
    /// `--map` chose the target, so its values are not second-guessed.
    pub mapped: bool,
}

pub(super) fn interpret(
    names: Vec<String>,
    mappings: &[Mapping],
) -> Result<Vec<Column>, ReadError> {
    let stop = |message| Err(ReadError::Unclear(message));
    let applies = |mapping: &Mapping, index: usize, name: &str| {
        mapping.names(name) || (name.is_empty() && mapping.name == format!("#{}", index + 1))
    };
    for mapping in mappings {
        if !names.iter().enumerate().any(|(index, name)| applies(mapping, index, name)) {
            return stop(format!(
                "--map names {:?}, but the header has no such column",
                mapping.name
            ));
        }
    }
    let id_is_mapped = mappings.iter().any(|mapping| mapping.target == Target::Id);
    let mut columns = Vec::new();
    let mut unclear = Vec::new();
    for (index, name) in names.into_iter().enumerate() {
        let mapping = mappings.iter().rfind(|mapping| applies(mapping, index, &name));
        let target = match (mapping, known(&name)) {
            (Some(mapping), _) => Some(mapping.target.clone()),
            (None, Some(target)) if target != Target::Id || !id_is_mapped => Some(target),
            _ if name.is_empty() => None,
            _ => {
                if looks_secret(&name) || looks_like_status(&name) {
                    unclear.push(format!("{name:?}"));
                }
                Some(Target::attribute(&name).unwrap_or_else(|| Target::profile(&tidy(&name))))
            }
        };
        columns.push(Column { name, target, mapped: mapping.is_some() });
    }
    if !unclear.is_empty() {
        return stop(format!(
            "a column looks like a secret or an account status: {}. Say what each is with \
             --map COLUMN=TARGET, where TARGET is {TARGETS}",
            unclear.join(", ")
        ));
    }
    refuse_rivals(&columns)?;
    Ok(columns)
}

fn refuse_rivals(columns: &[Column]) -> Result<(), ReadError> {
    for (index, column) in columns.iter().enumerate() {
        let advice = match column.target {
            Some(Target::Id) => "could both be the user ID: choose one with --map COLUMN=id",
            Some(Target::Attribute { .. }) => "go to one attribute: rename one, or use --map",
            _ => continue,
        };
        if let Some(rival) = columns[..index].iter().find(|other| other.target == column.target) {
            return Err(ReadError::Unclear(format!(
                "columns {:?} and {:?} {advice}",
                rival.name, column.name
            )));
        }
    }
    Ok(())
}

pub(super) fn known(name: &str) -> Option<Target> {
    if Target::attribute(name).is_some() {
        return None;
    }
    Some(match squeeze(name).as_str() {
        "id" | "user" | "username" | "userid" | "uid" | "login" | "loginname" => Target::Id,
        "passwordhash" => Target::PasswordHash,
        "password" => Target::Password,
        "disabled" => Target::Disabled,
        "expiresat" => Target::ExpiresAt,
        "groups" => Target::Groups,
        "aliases" => Target::Aliases,
        _ => return None,
    })
}

/// `First Name` and `FIRST_NAME` become `first_name`; `givenName` stays.
fn tidy(name: &str) -> String {
    let joined = name.split_whitespace().collect::<Vec<_>>().join("_");
    if name.starts_with(char::is_lowercase) { joined } else { joined.to_lowercase() }
}
