//! Picks fields out of a protobuf message.

use gputrail::proto::wire::{Field, Malformed, fields};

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
