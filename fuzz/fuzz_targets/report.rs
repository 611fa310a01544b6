#![no_main]

use gputrail_cli::render::text;
use gputrail_cli::report;

libfuzzer_sys::fuzz_target!(|trace: &[u8]| {
    if let Ok(found) = report::read_from(trace) {
        assert_eq!(found.top_kernels.iter().map(|row| row.count).sum::<u64>(), found.kernels);
        assert!(
            !text::render(&found)
                .contains(|character: char| character.is_control() && character != '\n')
        );
        assert!(found.stalls.is_sorted_by(|a, b| a.duration_ns >= b.duration_ns));
        let page =
            report::page_from(std::io::Cursor::new(trace), "fuzz").expect("it was read once");
        assert!(!page.contains("<script"));
    }
});
