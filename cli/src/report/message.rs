//! Picks fields out of a protobuf message.

use gputrail_model::wire::{Field, Malformed, take_varint};

/// As the library's `wire::fields`, which is made to be small. This one is inlined whole into each
/// loop, with a short cut for small numbers, since a report spends most of its time here.
pub fn fields(bytes: &[u8]) -> Fields<'_> {
    Fields(bytes)
}

pub struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    #[inline(always)]
    fn varint(&mut self) -> Option<u64> {
        let (value, rest) = match *self.0 {
            [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
            [low, high @ ..0x80, ref rest @ ..] => {
                (u64::from(low & 0x7f) | u64::from(high) << 7, rest)
            }
            _ => long_varint(self.0)?,
        };
        self.0 = rest;
        Some(value)
    }

    #[inline(always)]
    fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..length as usize)
    }

    #[inline(always)]
    fn field(&mut self) -> Option<(u32, Field<'a>)> {
        let tag = u32::try_from(self.varint()?).ok().filter(|tag| tag >> 3 != 0)?;
        let field = match tag & 7 {
            0 => Field::Uint(self.varint()?),
            2 => {
                let length = self.varint()?;
                Field::Bytes(self.take(length)?)
            }
            1 => Field::Fixed(u64::from_le_bytes(*self.take(8)?.first_chunk()?)),
            5 => Field::Fixed(u32::from_le_bytes(*self.take(4)?.first_chunk()?).into()),
            _ => return None,
        };
        Some((tag >> 3, field))
    }
}

/// Times and ids take up to eight bytes, and are read here with no loop over them.
#[inline(always)]
fn long_varint(mut bytes: &[u8]) -> Option<(u64, &[u8])> {
    let word = match (bytes.first_chunk(), bytes.first_chunk().zip(bytes.last_chunk())) {
        (Some(&eight), _) => u64::from_le_bytes(eight),
        (None, Some((&low, &high))) => {
            u64::from(u32::from_le_bytes(low))
                | u64::from(u32::from_le_bytes(high)) << (8 * (bytes.len() - 4))
        }
        (None, None) => u64::MAX,
    };
    let last_bytes = !word & 0x8080_8080_8080_8080;
    if last_bytes == 0 {
        return Some((take_varint(&mut bytes).ok()?, bytes));
    }
    let sevens = word & (last_bytes ^ (last_bytes - 1)) & 0x7f7f_7f7f_7f7f_7f7f;
    let quarters = sevens & 0x007f_007f_007f_007f | (sevens & 0x7f00_7f00_7f00_7f00) >> 1;
    let halves = quarters & 0x3fff_0000_3fff | (quarters & 0x3fff_0000_3fff_0000) >> 2;
    let value = halves & 0xfff_ffff | halves >> 32 << 28;
    Some((value, bytes.get(last_bytes.trailing_zeros() as usize / 8 + 1..)?))
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u32, Field<'a>), Malformed>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let field = self.field();
        if field.is_none() {
            self.0 = &[];
        }
        Some(field.ok_or(Malformed))
    }
}

/// The last value of each of a message's low-numbered fields.
pub struct Message<'a, const FIELDS: usize>([Option<Field<'a>>; FIELDS]);

impl<'a, const FIELDS: usize> Message<'a, FIELDS> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut found = [None; FIELDS];
        for field in fields(bytes) {
            let (number, value) = field?;
            found.get_mut(number as usize).into_iter().for_each(|slot| *slot = Some(value));
        }
        Ok(Self(found))
    }

    pub fn number(&self, field: u32) -> u64 {
        if let Some(Field::Uint(value)) = self.0[field as usize] { value } else { 0 }
    }

    pub fn double(&self, field: u32) -> Option<f64> {
        if let Some(Field::Fixed(bits)) = self.0[field as usize] {
            Some(f64::from_bits(bits))
        } else {
            None
        }
    }

    pub fn bytes(&self, field: u32) -> &'a [u8] {
        if let Some(Field::Bytes(bytes)) = self.0[field as usize] { bytes } else { &[] }
    }
}

pub fn repeated(bytes: &[u8], wanted: u32) -> impl Iterator<Item = &[u8]> {
    fields(bytes).flatten().filter_map(move |field| {
        if let (number, Field::Bytes(bytes)) = field {
            (number == wanted).then_some(bytes)
        } else {
            None
        }
    })
}

/// The first field with this number that holds bytes, or none of them.
pub fn inner(bytes: &[u8], wanted: u32) -> &[u8] {
    repeated(bytes, wanted).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use gputrail_model::wire;
    use gputrail_model::wire::Write;

    #[test]
    fn any_bytes_are_read_as_the_library_reads_them() {
        let (mut random, mut read) = (fastrand::Rng::with_seed(5), 0);
        for _ in 0..200_000 {
            let mut bytes: Vec<_> =
                (0..random.usize(..8)).map(|_| random.u8(..) >> random.u8(..5)).collect();
            bytes.truncate(if random.bool() { 0 } else { 8 });
            (0..random.u32(..3))
                .for_each(|_| bytes.uint(random.u32(1..40), random.u64(..) >> random.u32(..64)));
            bytes.truncate(bytes.len().saturating_sub(random.usize(..2)));
            assert!(super::fields(&bytes).eq(wire::fields(&bytes)), "{bytes:?}");
            read += super::fields(&bytes).flatten().count();
        }
        assert!(read > 50_000);
    }
}
