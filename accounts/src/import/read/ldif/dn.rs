//! Distinguished names (RFC 4514), as far as matching a member to its entry needs them.

/// Each part's type and unescaped value, in order.
fn parts(dn: &str) -> impl Iterator<Item = (&str, String)> {
    let mut escaped = false;
    let is_separator = move |symbol| {
        let separates = !escaped && matches!(symbol, ',' | '+');
        escaped = !escaped && symbol == '\\';
        separates
    };
    dn.split(is_separator).map(|part| {
        let (kind, value) = part.split_once('=').unwrap_or(("", part));
        (kind.trim(), unescape(value.trim()))
    })
}

fn unescape(value: &str) -> String {
    let mut bytes = Vec::with_capacity(value.len());
    let mut rest = value.as_bytes();
    while let Some((&first, tail)) = rest.split_first() {
        let mut coded = [0];
        let (byte, length) = match (first, tail) {
            (b'\\', [high, low, ..]) if hex::decode_to_slice([*high, *low], &mut coded).is_ok() => {
                (coded[0], 2)
            }
            (b'\\', [literal, ..]) => (*literal, 1),
            _ => (first, 0),
        };
        bytes.push(byte);
        rest = &tail[length..];
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The type and value that name the entry itself: `uid` and `ada` in `uid=ada,ou=people`.
pub(super) fn leading(dn: &str) -> (&str, String) {
    parts(dn).next().unwrap_or_default()
}

/// The same for every spelling of one name.
pub(super) fn normalize(dn: &str) -> String {
    if dn.bytes().all(|byte| byte.is_ascii() && !matches!(byte, b' ' | b'\\' | b'+')) {
        return dn.to_ascii_lowercase();
    }
    let parts = parts(dn)
        .map(|(kind, value)| format!("{kind}={}", value.replace('\\', "\\\\").replace(',', "\\,")));
    parts.collect::<Vec<_>>().join(",").to_lowercase()
}
