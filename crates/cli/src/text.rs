//! Text as editors and shells save it.

/// Without a byte-order mark, with UTF-16 turned into UTF-8, and with `\n` ending each line. Other bytes are kept.
pub fn normalize(bytes: &[u8]) -> Vec<u8> {
    let decoded = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => None,
    };
    let bytes = decoded.as_ref().map_or(bytes, String::as_bytes);
    let mut rest = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).iter().copied().peekable();
    let mut normal = Vec::with_capacity(bytes.len());
    while let Some(byte) = rest.next() {
        if byte == b'\r' {
            rest.next_if_eq(&b'\n');
        }
        normal.push(if byte == b'\r' { b'\n' } else { byte });
    }
    normal
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}

#[cfg(test)]
mod tests {
    use super::normalize;

    #[test]
    fn marks_encodings_and_line_endings_make_no_difference() {
        let units = || "\u{feff}é\r\n😀\r\n".encode_utf16();
        for saved in [
            "é\n😀\n".into(),
            "\u{feff}é\r\n😀\r".into(),
            units().flat_map(u16::to_le_bytes).collect(),
            units().flat_map(u16::to_be_bytes).collect::<Vec<u8>>(),
        ] {
            assert_eq!(normalize(&saved), "é\n😀\n".as_bytes());
        }
        for broken in [&b"caf\xe9"[..], b"\xff\xfea", b"\xff\xfe\x00\xd8"] {
            assert_eq!(normalize(broken), broken);
        }
    }
}
