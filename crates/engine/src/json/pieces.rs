//! Prints a large value as `jsonb` would, while PostgreSQL sees only small pieces of it. Its parser builds a tree.

use super::{Json, JsonRef, JsonType};

const PIECE_BYTES: usize = 64 << 10;

/// `print` gives the text that some JSON has as `jsonb`. It can end the work by failing.
pub fn print_in_pieces<E>(
    json: JsonRef<'_>,
    out: &mut String,
    print: &mut impl FnMut(&str) -> Result<String, E>,
) -> Result<(), E> {
    let is_large = |json: &JsonRef| json.text().len() > PIECE_BYTES;
    let mut separator = "";
    match json.json_type() {
        JsonType::Array if is_large(&json) => {
            out.push('[');
            let mut items = json.items().peekable();
            while let Some(first) = items.next() {
                out.push_str(std::mem::replace(&mut separator, ", "));
                if is_large(&first) {
                    print_in_pieces(first, out, print)?;
                    continue;
                }
                let mut bytes = 0;
                let more = std::iter::from_fn(|| {
                    items.next_if(|item| {
                        bytes += item.text().len();
                        bytes <= PIECE_BYTES
                    })
                });
                let printed = print(Json::array(std::iter::once(first).chain(more)).text())?;
                out.push_str(&printed[1..printed.len() - 1]);
            }
            out.push(']');
        }
        JsonType::Object if is_large(&json) => {
            let mut members: Vec<_> = json.members().collect();
            // The order in which jsonb keeps keys.
            members.sort_unstable_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
            out.push('{');
            for (key, value) in members {
                out.extend([std::mem::replace(&mut separator, ", "), &print(Json::of(&key).text())?, ": "]);
                print_in_pieces(value, out, print)?;
            }
            out.push('}');
        }
        _ => out.push_str(&print(json.text())?),
    }
    Ok(())
}
