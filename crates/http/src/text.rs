//! Turning a response's bytes into text that a database can hold.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

pub struct Decoded<'a> {
    /// Valid, and free of NUL.
    pub text: Cow<'a, str>,
    /// Something was replaced, so the text does not say all that the bytes did.
    pub lossy: bool,
}

/// Decodes by the declared charset; UTF-8 if there is none, or none that we know.
pub fn decode<'a>(content_type: Option<&str>, bytes: &'a [u8]) -> Decoded<'a> {
    let encoding = content_type.and_then(charset).unwrap_or(UTF_8);
    let (text, lossy) = if encoding == UTF_8 {
        encoding.decode_without_bom_handling(bytes)
    } else {
        // Plain "utf-16" leaves the byte order to the mark.
        let (text, _, lossy) = encoding.decode(bytes);
        (text, lossy)
    };
    if text.contains('\0') {
        return Decoded { text: text.replace('\0', "\u{fffd}").into(), lossy: true };
    }
    Decoded { text, lossy }
}

/// The body in UTF-8, if it declares another charset and is text in that one.
pub fn transcode<'a>(content_type: &str, bytes: &'a [u8]) -> Option<Cow<'a, str>> {
    let (text, ..) = charset(content_type).filter(|encoding| *encoding != UTF_8)?.decode(bytes);
    (!text.contains('\0')).then_some(text)
}

fn charset(content_type: &str) -> Option<&'static Encoding> {
    let mut parameters = content_type.split(';').skip(1).filter_map(|parameter| parameter.split_once('='));
    let (_, label) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))?;
    Encoding::for_label_no_replacement(label.trim().trim_matches('"').as_bytes())
}

/// `application/json` or any `+json` type, with or without parameters.
pub fn is_json(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    essence == "application/json" || (essence.contains('/') && essence.ends_with("+json"))
}
