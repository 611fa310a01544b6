//! A batch that is cleared lets go of all that its records refer to.

use crate::pipeline::batch::Batch;
use crate::proto::fixtures::kernel_run;
use gputrail_model::kernel::SharedKernel;
use gputrail_model::names::Name;
use gputrail_model::records::{Operation, Work};
use std::sync::Arc;

#[test]
fn only_work_with_no_counted_reference_is_forgotten_and_not_dropped() {
    let counted = kernel_run(1, 2, 1, [1; 3]);
    let plain = Work { operation: Operation::Memset { bytes: None }, ..counted.clone() };
    let in_range = Work { range: Some(Name::new("step")), ..plain.clone() };
    let named = Operation::Batch { name: Name::new("two kernels"), kernels: 2 };
    let named = Work { operation: named, ..plain.clone() };
    assert_eq!(
        [&plain, &counted, &in_range, &named].map(Work::is_plain),
        [true, false, false, false]
    );

    let Operation::Kernel { kernel: SharedKernel::Counted(kernel), .. } = &counted.operation else {
        panic!("the fixture's kernel is counted");
    };
    for work in [vec![plain.clone(), counted.clone()], vec![plain.clone()]] {
        let mut batch = Batch { work, ..Batch::default() };
        batch.clear();
        assert_eq!(batch.records(), 0);
    }
    assert_eq!(Arc::strong_count(kernel), 1);
}
