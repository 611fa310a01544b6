//! Our encoder against the Perfetto SDK's, which is slower and is the reference.

use super::encoder::Encoder;
use super::fixtures::{call, kernel_run, launch_function, process};
use gputrail_model::kernel::SharedKernel;
use gputrail_model::names::Name;
use gputrail_model::records::{Call, Operation, Queue};
use gputrail_model::vocabulary::Arg;
use perfetto_sdk::heap_buffer::HeapBuffer;
use perfetto_sdk::pb_decoder::{PbDecoder, PbDecoderField};
use perfetto_sdk::pb_msg::{PbMsg, PbMsgWriter};
use perfetto_sdk::protos::trace::trace_packet::TracePacket;
use perfetto_sdk::protos::trace::track_event::track_event::{TrackEvent, TrackEventType};
use perfetto_sdk_protos_gpu::protos::trace::gpu::gpu_render_stage_event::{
    GpuRenderStageEvent, GpuRenderStageEventDim3,
};
use perfetto_sdk_protos_gpu::protos::trace::gpu::gpu_track_event::{GpuApi, TrackEventExt};
use perfetto_sdk_protos_gpu::protos::trace::trace_packet::TracePacketExt;
use std::sync::Arc;

/// A message as the SDK's decoder reads it. These packets hold no text, so all bytes are messages.
fn tree(bytes: &[u8]) -> String {
    let field = |field: Result<(u32, PbDecoderField), _>| match field {
        Ok((number, PbDecoderField::Delimited(inner))) => format!("{number}{{{}}} ", tree(inner)),
        other => format!("{other:?} "),
    };
    PbDecoder::new(bytes).map(field).collect()
}

fn reference(fill: impl FnOnce(&mut TracePacket)) -> String {
    let writer = PbMsgWriter::new();
    let heap = HeapBuffer::new(writer.stream_writer());
    let mut message = PbMsg::new(&writer).unwrap();
    fill(TracePacket { msg: &mut message }.set_sequence_flags(2));
    message.finalize();
    let mut bytes = vec![0; writer.stream_writer().get_written_size()];
    heap.copy_into(&mut bytes);
    format!("1{{{}}} ", tree(&bytes))
}

/// The packets of an event whose names are interned already.
fn ours(write: impl Fn(&mut Encoder)) -> String {
    let mut encoder = Encoder::new(process(), None);
    write(&mut encoder);
    encoder.bytes.clear();
    write(&mut encoder);
    tree(&encoder.bytes)
}

#[test]
fn kernels_and_calls_are_encoded_as_the_sdk_encodes_them() {
    let (mut random, function) = (fastrand::Rng::with_seed(10), launch_function());
    for _ in 0..500 {
        let [start, duration, id] =
            [(); 3].map(|()| (random.u64(..1 << 62) >> random.u32(..62)) + 1);
        let grid = [(); 3].map(|()| random.u32(1..1 << 16));
        let blocks = grid.into_iter().map(u64::from).product::<u64>();
        let dimensions = |[x, y, z]: [u32; 3]| {
            move |out: &mut GpuRenderStageEventDim3| _ = out.set_x(x).set_y(y).set_z(z)
        };
        let iid = |arg: Arg| arg as u64 + 1;
        let kernel = reference(|packet| {
            packet.set_gpu_render_stage_event(|event: &mut GpuRenderStageEvent| {
                event.set_hw_queue_iid(10).set_stage_iid(1).set_gpu_id(3).set_context(20);
                event.set_name_iid(16).set_kernel_iid(17).set_launch(|launch| {
                    launch
                        .set_grid_size(dimensions(grid))
                        .set_workgroup_size(dimensions([8, 4, 2]));
                    launch.set_args(|arg| {
                        _ = arg.set_name_iid(iid(Arg::GridSize)).set_uint_value(blocks)
                    });
                    launch.set_args(|arg| {
                        _ = arg.set_name_iid(iid(Arg::ThreadCount)).set_uint_value(blocks * 64)
                    });
                    launch.set_args(|arg| {
                        _ = arg.set_name_iid(iid(Arg::Waves)).set_double_value(blocks as f64 / 4.0)
                    });
                    launch.set_args(|arg| _ = arg.set_name_iid(iid(Arg::Stream)).set_uint_value(7));
                });
                event.set_event_id(id).set_duration(duration);
            });
            packet.set_timestamp(start);
        });
        let work = kernel_run(start, start + duration, id, grid);
        assert_eq!(ours(|encoder| encoder.work(&work)), kernel);

        let begin = reference(|packet| {
            packet.set_track_event(|event: &mut TrackEvent| {
                event
                    .set_type(TrackEventType::TypeSliceBegin)
                    .set_category_iids(4)
                    .set_gpu_api(GpuApi::GpuApiCuda);
                event
                    .set_name_iid(16)
                    .set_gpu_correlation(|ids| _ = ids.set_render_stage_submission_event_ids(id));
            });
            packet.set_timestamp(start);
        });
        let end = reference(|packet| {
            packet.set_track_event(|event| _ = event.set_type(TrackEventType::TypeSliceEnd));
            packet.set_timestamp(start + duration);
        });
        assert_eq!(
            ours(|encoder| encoder.call(&call(start, start + duration, id, function))),
            begin + &end
        );
    }
}

#[test]
fn the_longest_kernel_and_call_fit_their_room() {
    let mut work = kernel_run(1 << 63, u64::MAX, u64::MAX, [u32::MAX; 3]);
    let Operation::Kernel { kernel: SharedKernel::Counted(kernel), .. } = &mut work.operation
    else {
        unreachable!()
    };
    Arc::get_mut(kernel).unwrap().block = [u32::MAX; 3];
    (work.queue, work.context, work.stream) = (Queue::numbered(u32::MAX), u32::MAX, Some(u32::MAX));
    (work.graph, work.range) =
        (Some((u32::MAX, u64::MAX.try_into().unwrap())), Some(Name::new("r")));
    let failed = Call { result: u32::MAX, ..call(1 << 63, u64::MAX, u64::MAX, launch_function()) };
    let mut encoder = Encoder::new(process(), Some(u32::MAX));
    encoder.call(&Call { thread: 1, ..failed });
    for _ in 0..2 {
        encoder.bytes.clear();
        encoder.work(&work);
        encoder.call(&failed);
    }
    assert_eq!(PbDecoder::new(&encoder.bytes).count(), 3);
}
