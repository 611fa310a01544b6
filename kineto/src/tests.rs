use crate::{Header, Opened, read};
use std::io::Write;

const KERNEL: &str =
    r#"{"ph":"X","cat":"kernel","name":"k","ts":10,"dur":2.5,"args":{"device":1}}"#;

/// A line for each event, and the header.
fn lines(bytes: &[u8]) -> anyhow::Result<(Vec<String>, Header)> {
    let mut lines = Vec::new();
    let header = read(Opened::new(bytes)?.contents, |event| {
        lines.push(format!("{:?} {} {}+{}", event.kind, event.name, event.start, event.duration));
        Ok(())
    })?;
    Ok((lines, header))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

#[test]
fn the_oldest_spellings_are_read() {
    let text = r#"[{"ph":"X","cat":"Operator","name":"ProfilerStep#2","pid":40,"tid":"12","ts":9,"dur":9},
        {"ph":"X","cat":"Operator","name":"aten::add","pid":40,"tid":"12","ts":9,"dur":4},
        {"ph":"X","cat":"Runtime","name":"cudaLaunchKernel","tid":"12","ts":"10","dur":2,"args":{"correlation":"5"}},
        {"ph":"X","cat":"Kernel","name":"k","pid":1,"tid":"stream 7","ts":13.5,"dur":1,"args":{"correlation":5,"grid":[4, 2]}},
        {"ph":"M","name":"process_name","pid":40,"args":{"name":"python"}},]"#;
    let mut found = Vec::new();
    let header = read(text.as_bytes(), |event| {
        let place = event.kind.is_work().then_some((event.device, event.stream, event.shape.grid));
        found.push((event.start, event.correlation, place));
        Ok(())
    });
    let kernel = (13_500, Some(5), Some((1, Some(7), Some([4, 2, 1]))));
    assert_eq!(found, [(9000, None, None), (10_000, Some(5), None), kernel]);
    let header = header.unwrap();
    assert_eq!((header.pid, header.process_name.as_deref()), (Some(40), Some("python")));
    assert!(header.damage.is_empty());
}

#[test]
fn every_encoding_gives_the_same_events_however_the_windows_fall() {
    let events = vec![KERNEL.replace("\"k\"", "\"é\\u00e9\""); 9000].join(",\r\n");
    let text = format!(
        r#"{{"traceEvents":[{events}],"traceName":"C:\dir","baseTimeNanoseconds":1767189312000000001,"distributedInfo":{{"rank":3}}}}"#
    );
    let marked = format!("\u{feff}{text}");
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), marked.as_bytes(), &utf16, &gzip(text.as_bytes())] {
        assert!(Opened::new(bytes).unwrap().is_json());
        let (lines, header) = lines(bytes).unwrap();
        assert_eq!(lines, vec!["Kernel éé 10000+2500"; 9000]);
        assert_eq!((header.base_time, header.rank), (Some(1_767_189_312_000_000_001), Some(3)));
        assert!(header.damage.is_empty());
    }
}

#[test]
fn what_the_profiler_fails_to_escape_is_mended() {
    let named = |name: &str| KERNEL.replace("\"k\"", &format!("\"{name}\""));
    let events = [
        KERNEL.replace("\"device\":1", "\"a\":inf,\"b\":-nan,\"c\":NaN"),
        named("a\tb"),
        named("C:\\dir"),
        named("say \"hi\" twice"),
        KERNEL.replace("\"ts\":10,", "\"ts\" 10,"),
        KERNEL.replace("2.5", "-1"),
        named("last\n"),
    ];
    let (lines, header) = lines(format!("[{}]", events.join(",")).as_bytes()).unwrap();
    let names = ["k", "a\tb", "C:\\dir", "say \"hi\" twice", "last\n"];
    assert_eq!(lines, names.map(|name| format!("Kernel {name} 10000+2500")));
    assert!(header.damage[0].starts_with("2 of the profile's events could not be read"));
}

#[test]
fn a_file_that_is_cut_anywhere_gives_its_whole_events() {
    let text = format!("{{\"traceEvents\":[{KERNEL},{KERNEL},{KERNEL}],\"end\":12}}");
    for length in 0..text.len() {
        let whole = text[..length].matches("}}").count();
        match lines(&text.as_bytes()[..length]) {
            Ok((lines, header)) => {
                assert!(lines.len() == whole && header.damage[0].contains("cut off"), "{length}")
            }
            Err(error) => assert!(whole == 0 && error.to_string().contains("cut off"), "{length}"),
        }
    }
    let packed = gzip(format!("[{}]", vec![KERNEL; 9000].join(",")).as_bytes());
    let (lines, header) = lines(&packed[..packed.len() / 2]).unwrap();
    assert!((3000..6000).contains(&lines.len()) && header.damage[0].contains("cut off"));
}

#[test]
fn damage_costs_no_more_than_the_events_beside_it() {
    let text = format!("[{}]", [KERNEL; 6].join(","));
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..3000 {
        let mut damaged = text.as_bytes().to_vec();
        damaged[random.usize(..text.len())] = *random.choice(b"09e-.\"\\[{}],\xff").unwrap();
        if let Ok((lines, header)) = lines(&damaged) {
            assert!(lines.len() >= 4 || header.is_cut_off, "{}", String::from_utf8_lossy(&damaged));
        }
    }
}
