//! Which line of a CSV file is its header.
//!
//! A row may hold words such as `user` and `disabled`, and so may a title. Taking either for the
//! header would put passwords in the profile.

use super::ReadError;
use super::columns::known;
use super::mapping::{Mapping, Target, looks_like_status, looks_secret};

/// One line, split at one separator.
pub(super) struct Candidate {
    pub index: usize,
    pub separator: u8,
    pub names: Vec<String>,
    targets: Vec<Target>,
}

impl Candidate {
    pub fn new(index: usize, separator: u8, names: Vec<String>, mappings: &[Mapping]) -> Self {
        let target = |name: &String| {
            let mapping = mappings.iter().find(|mapping| mapping.names(name));
            mapping.map(|mapping| mapping.target.clone()).or_else(|| known(name))
        };
        let targets = names.iter().filter(|name| !name.is_empty()).filter_map(target).collect();
        Self { index, separator, names, targets }
    }

    fn has_id(&self) -> bool {
        self.targets.contains(&Target::Id)
    }

    fn has_password(&self) -> bool {
        self.targets.iter().any(|target| matches!(target, Target::Password | Target::PasswordHash))
    }

    fn has_name(&self, that: fn(&str) -> bool) -> bool {
        self.names.iter().any(|name| that(name))
    }

    fn named(&self) -> usize {
        self.names.iter().filter(|name| !name.is_empty()).count()
    }

    /// Without the empty fields that spreadsheets pad a line with.
    fn width(&self) -> usize {
        self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1)
    }

    fn could_head(&self, row: &Self) -> bool {
        (row.width()..=row.names.len()).contains(&self.width())
    }

    fn could_be_title_of(&self, header: &Self) -> bool {
        let is_short = self.named() <= (header.width() / 2).max(2);
        is_short && !self.has_name(looks_secret) && !self.has_name(looks_like_status)
    }
}

/// The first line with an ID column and as many fields as the line most like a header.
pub(super) fn choose(candidates: &[Candidate]) -> Result<Option<&Candidate>, ReadError> {
    let with_id = candidates.iter().filter(|line| line.has_id());
    // Reversed, as the last of equals wins.
    let Some(best) = with_id.clone().rev().max_by_key(|line| (line.targets.len(), line.named()))
    else {
        return Ok(None);
    };
    let first =
        with_id.take_while(|line| line.index < best.index).find(|line| line.could_head(best));
    let header = first.unwrap_or(best);
    let is_rival = |line: &&Candidate| match line.has_id() {
        true => !line.could_be_title_of(header),
        false => {
            line.named() > 1
                && line.could_head(header)
                && line.has_name(looks_secret)
                && !header.has_password()
        }
    };
    let above = candidates.iter().take_while(|line| line.index < header.index).find(is_rival);
    let below = (best.has_password() && !header.has_password()).then_some(best);
    match above.or(below) {
        None => Ok(Some(header)),
        Some(rival) => Err(ReadError::Unclear(format!(
            "lines {} and {} could both be the header: remove any titles, or name the ID and \
             password columns with --map",
            rival.index.min(header.index) + 1,
            rival.index.max(header.index) + 1
        ))),
    }
}
