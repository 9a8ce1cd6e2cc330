//! Turning a response's bytes into text that a database can hold.

use std::borrow::Cow;

use encoding_rs::{CoderResult, Encoding, UTF_8};

const PIECE_BYTES: usize = 16 << 10;

pub struct Decoded<'a> {
    /// Valid, and free of NUL.
    pub text: Cow<'a, str>,
    /// Something was replaced, so the text does not say all that the bytes did.
    pub lossy: bool,
}

/// Decodes by the declared charset; UTF-8 if there is none, or none that we know. Decoding can triple a body, so
/// it stops once the text is longer than `limit`, which is a loss too.
pub fn decode<'a>(content_type: Option<&str>, bytes: &'a [u8], limit: usize) -> Decoded<'a> {
    let encoding = content_type.and_then(charset).unwrap_or(UTF_8);
    let mut decoder = if encoding != UTF_8 {
        // Plain "utf-16" leaves the byte order to the mark.
        encoding.new_decoder()
    } else if let Some(text) = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')) {
        return Decoded { text: text.into(), lossy: false };
    } else {
        encoding.new_decoder_without_bom_handling()
    };
    let (mut rest, mut lossy) = (bytes, false);
    let mut piece = String::with_capacity(PIECE_BYTES);
    // Never grown, since that would double it.
    let mut text = String::with_capacity((3 * bytes.len()).min(limit.saturating_add(3 * PIECE_BYTES)));
    loop {
        piece.clear();
        let (progress, used, replaced) = decoder.decode_to_string(rest, &mut piece, true);
        rest = &rest[used..];
        text.push_str(&piece.replace('\0', "\u{fffd}"));
        lossy |= replaced || piece.contains('\0') || text.len() > limit;
        if progress == CoderResult::InputEmpty || text.len() > limit {
            text.shrink_to_fit();
            return Decoded { text: text.into(), lossy };
        }
    }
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
