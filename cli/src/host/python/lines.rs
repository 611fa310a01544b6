//! A code object's table from instructions to lines. CPython describes the two formats in
//! `Objects/lnotab_notes.txt` and `InternalDocs/code_objects.md`.
//!
//! Both functions take an instruction's index, and give how far its line is from the code's first.

/// 3.10: pairs of a length in bytes and a change of line.
pub fn in_pairs(table: &[u8], instruction: i64) -> i64 {
    const NO_LINE: i8 = -128;
    let mut line = 0;
    let mut end = 0;
    for &[length, change] in table.as_chunks().0 {
        if change.cast_signed() != NO_LINE {
            line += i64::from(change.cast_signed());
        }
        end += i64::from(length);
        if end > 2 * instruction {
            break;
        }
    }
    line
}

/// From 3.11 on. Only an entry's first byte has its top bit set. It holds the entry's form, and how
/// many instructions it covers.
pub fn in_locations(table: &[u8], instruction: i64) -> i64 {
    let mut line = 0;
    let mut end = 0;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        line += match entry[0] >> 3 & 0xf {
            form @ 10..=12 => i64::from(form - 10),
            13 | 14 => signed_number(&entry[1..]),
            _ => 0,
        };
        end += i64::from(entry[0] & 7) + 1;
        if end > instruction {
            break;
        }
    }
    line
}

/// Six bits a byte, the lowest first. The seventh says that more follow, and the very lowest is the sign.
fn signed_number(bytes: &[u8]) -> i64 {
    let mut number = 0;
    for (shift, byte) in (0..36).step_by(6).zip(bytes) {
        number |= i64::from(byte & 0x3f) << shift;
        if byte & 0x40 == 0 {
            break;
        }
    }
    if number & 1 == 1 { -(number >> 1) } else { number >> 1 }
}
