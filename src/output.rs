//! What commands print. Text from the store is data: it never drives the terminal.

use std::io::{ErrorKind, Write};

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

/// Controls, and the characters that reorder or break a line.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut safe, character| {
        if is_unsafe(character) {
            safe.push_str(&escape(character));
        } else {
            safe.push(character);
        }
        safe
    })
}

/// One line that is safe to show.
pub fn printable(text: &str) -> String {
    escaped(text, |character| character.escape_default().to_string())
}

/// Compact JSON that is safe to show: serde_json escapes only the ASCII controls.
pub fn json(value: &Value) -> String {
    escaped(&value.to_string(), |character| format!("\\u{:04x}", u32::from(character)))
}

/// A JSON value as a table shows it: no quotes, lists joined by commas, and `-` for nothing.
pub fn cell(value: &Value) -> String {
    match value {
        Value::String(text) if !text.is_empty() => printable(text),
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(cell).collect::<Vec<_>>().join(",")
        }
        Value::Null | Value::String(_) | Value::Array(_) => "-".into(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.into(),
        other => json(other),
    }
}

/// Aligned columns. With no headers, only the rows.
pub fn table(headers: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let headers = (!headers.is_empty()).then(|| headers.iter().map(|h| h.to_string()).collect());
    let rows = rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect());
    let rows: Vec<Vec<String>> = headers.into_iter().chain(rows).collect();
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.width().max(*width);
        }
    }
    let pad =
        |(cell, width): (&String, &usize)| cell.clone() + &" ".repeat(width + 2 - cell.width());
    let line = |row: &Vec<String>| row.iter().zip(&widths).map(pad).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

/// Prints a line, or ends the program if it cannot: quietly when a reader such as `head` has left.
pub fn print(text: &str) {
    if let Err(error) = writeln!(std::io::stdout(), "{text}") {
        if error.kind() != ErrorKind::BrokenPipe {
            eprintln!("error: cannot write the output: {error}");
        }
        std::process::exit(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_by_display_width() {
        let rows = [["山田", "1"], ["jose\u{301}", "2"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(table(&["ID", "N"], rows), "ID    N\n山田  1\njose\u{301}  2");
    }

    #[test]
    fn stored_text_cannot_drive_the_terminal() {
        let value = Value::from("a\u{1b}[2J\u{9b}\u{202e}\nb");
        assert_eq!(cell(&value), r"a\u{1b}[2J\u{9b}\u{202e}\nb");
        assert!(json(&value).is_ascii());
        assert_eq!(serde_json::from_str::<Value>(&json(&value)).unwrap(), value);
    }
}
