//! `gputrail report --html`.

use super::server::{Fault, Server};
use super::writer::Writer;
use super::{MS, report};
use crate::support::{gputrail, succeed, text};

const MARKUP: &str = "\"><script src=//x></script>";

#[test]
fn the_page_has_the_stall_its_plot_and_its_ranks_and_names_stay_text() {
    let mut stranger = Writer::new(9, Some(9));
    stranger.kernel(MARKUP, super::server::ORIGIN, super::server::ORIGIN + 900 * MS, &[]);
    let server =
        Server { fault: Some((30, 3, Fault::InCall(MARKUP), 300 * MS)), ..Server::default() };
    let trace = [server.trace(), stranger.finish()].concat();
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("<b>.pftrace"), &trace).unwrap();
    let run = |arguments: &[&str]| {
        gputrail().current_dir(&directory).arg("report").args(arguments).output().unwrap()
    };

    let page = text(&run(&["--html", "<b>.pftrace"]).stdout);
    let escaped = "&quot;&gt;&lt;script src=//x&gt;&lt;/script&gt;";
    assert!(page.contains(
        &report(&trace)["stalls"][0]["sentence"].as_str().unwrap().replace(MARKUP, escaped)
    ));
    assert!(
        page.contains(&format!("title=\"{escaped}, 300 ms\""))
            && page.contains("<h1>&lt;b&gt;.pftrace</h1>")
    );
    let stalls = report(&trace)["stalls"].as_array().unwrap().len();
    assert_eq!(
        ["class=\"rank\"", "class=\"rank named\"><b>Rank 3<", "<h2>A typical step"]
            .map(|part| page.matches(part).count()),
        [8 * stalls + 8, 1, 1],
        "eight ranks are beside each stall's own, and eight are in the typical step"
    );
    assert!(
        page.contains("Rank 3: communication alone") && page.contains("<tbody class=\"folded\">")
    );
    assert!(page.matches("<i style").count() >= 55);
    assert!(
        !["<script", "<link", "<img", "url(", "href", "@import"]
            .iter()
            .any(|outside| page.contains(outside))
    );

    succeed(gputrail().current_dir(&directory).args([
        "report",
        "<b>.pftrace",
        "--html",
        "page.html",
    ]));
    assert_eq!(std::fs::read_to_string(directory.path().join("page.html")).unwrap(), page);
    assert!(text(&run(&["<b>.pftrace", "--html", "<b>.pftrace"]).stderr).contains("is a trace"));
    assert_eq!(std::fs::read(directory.path().join("<b>.pftrace")).unwrap(), trace);
}
