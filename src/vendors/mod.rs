//! Vendor callbacks and bytes in, vendor-neutral records out.

mod backend;
mod c_strings;
pub mod cuda;
pub mod hip;
mod in_place;
mod lookback_calls;
pub mod nvtx;
pub mod places;
mod ranges;
mod variants;

pub use backend::Backend;
pub use places::path_of;

use crate::pipeline::backend::{Decoder, Decoders};
use crate::pipeline::batch::Batch;
use crate::tap::Tap;
use gputrail_model::records::OutOfBand;

struct OutOfBandDecoder(flume::Receiver<OutOfBand>);

impl Decoder for OutOfBandDecoder {
    fn refresh(&mut self, _: u64, out: &mut Batch) {
        out.out_of_band.extend(self.0.drain());
    }
}

/// In the order of `Source`.
pub fn decoders(tap: &'static Tap, out_of_band: flume::Receiver<OutOfBand>) -> Decoders {
    [
        Box::new(ranges::RangeDecoder),
        Box::new(cuda::CudaDecoder::new(tap)),
        Box::new(hip::HipDecoder::new(tap)),
        Box::new(OutOfBandDecoder(out_of_band)),
    ]
}
