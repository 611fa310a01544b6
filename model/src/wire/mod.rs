//! Protobuf's wire format. The SDK's writer allocates for each nested message, and its reader ends
//! silently on malformed input; `src/proto/tests.rs` holds ours against them.

mod read;
pub mod tags;
mod write;

pub use read::{Field, Malformed, Message, fields, inner, own_packets, repeated, take_varint};
pub use write::{Cursor, Write};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_reads_back_and_a_cut_is_noticed() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let (field, value) = (random.u32(1..4000), random.u64(..) >> random.u32(..64));
            let text = vec![7; random.usize(..20_000) >> random.u32(..12)];
            let mut out = Vec::new();
            out.message(field, |inner| {
                inner.uint(1, value);
                inner.bytes(2, &text);
            });
            let mut quick = Vec::new();
            Cursor::<20_100>::append(&mut quick, |out| {
                out.message(field, |inner| {
                    inner.uint(1, value);
                    inner.bytes(2, &text);
                })
            });
            assert_eq!(quick, out);
            let [Ok((number, Field::Bytes(inner)))] = fields(&out).collect::<Vec<_>>()[..] else {
                panic!()
            };
            assert_eq!(number, field);
            assert!(fields(inner).eq([Ok((1, Field::Uint(value))), Ok((2, Field::Bytes(&text)))]));
            assert!(fields(&out[..random.usize(1..out.len())]).eq([Err(Malformed)]));
        }
    }
}
