//! What is shipped, and how it finds its parts. `.ci/wheel` tries the wheel.

use crate::support::{ROOT, built, gputrail, isolated, oracles, succeed, text};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// As `docs/install.md` states it, for a build on a system with up to the second.
const OLDEST_GLIBC: u32 = 34;
const BUILD_GLIBC: u32 = 36;

fn output(command: &mut Command) -> String {
    text(&succeed(command).stdout)
}

/// The tarball's name, and where it is unpacked.
fn unpacked() -> &'static (String, PathBuf) {
    static UNPACKED: LazyLock<(String, PathBuf)> = LazyLock::new(|| {
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("un packed");
        let _ = std::fs::remove_dir_all(&directory);
        let mut script = Command::new(Path::new(ROOT).join("release/tarball"));
        let tarball =
            output(script.env("CARGO_TARGET_DIR", built("").parent().unwrap()).arg(&directory));
        succeed(Command::new("tar").arg("-xf").arg(tarball.trim_end()).current_dir(&directory));
        (tarball, directory.join("gputrail").canonicalize().unwrap())
    });
    &UNPACKED
}

fn elf(options: &str, file: &Path) -> String {
    output(isolated("readelf").args(["--wide", options]).arg(file))
}

#[test]
fn the_library_exports_only_its_entry_points() {
    let mut nm = isolated("nm");
    let symbols = output(nm.args(["--dynamic", "--defined-only"]).arg(built("libgputrail.so")));
    let names: Vec<_> = symbols.lines().filter_map(|line| line.rsplit(' ').next()).collect();
    let entries = "InitializeInjection InitializeInjectionNvtx2 InitializeInjectionNvtxExtension \
        OnLoadTool OnUnloadTool rocprofiler_configure";
    assert_eq!(names.join(" "), entries);
}

#[test]
fn the_library_cannot_race_with_a_programs_setenv() {
    let mut nm = isolated("nm");
    let needed = output(nm.args(["--dynamic", "--undefined-only"]).arg(built("libgputrail.so")));
    assert!(needed.contains(" malloc") && !needed.contains("getenv"), "{needed}");
}

#[test]
fn the_library_needs_no_vendor_and_no_libstdcxx() {
    let dynamic = elf("--dynamic", &built("libgputrail.so"));
    let needed: Vec<_> = dynamic.lines().filter(|line| line.contains("(NEEDED)")).collect();
    let basic = ["c.so", "m.so", "dl.so", "rt.so", "pthread.so", "gcc_s.so"];
    let is_basic = |line: &&str| {
        line.contains("[ld-linux") || basic.iter().any(|name| line.contains(&format!("[lib{name}")))
    };
    assert!(!needed.is_empty() && needed.iter().all(is_basic), "{needed:#?}");
    // A shared library links even with symbols that nothing defines.
    let resolved = output(isolated("ldd").arg("-r").arg(built("libgputrail.so")));
    assert!(!resolved.contains("undefined"), "{resolved}");
}

#[test]
fn the_tarball_is_named_for_the_glibc_that_the_manual_states() {
    let (name, prefix) = unpacked();
    let pattern = regex::Regex::new(r"@GLIBC_2\.(\d+)").unwrap();
    let files = std::fs::read_dir(prefix.join("libexec/gputrail")).unwrap();
    let files = files.map(|file| file.unwrap().path()).chain([prefix.join("bin/gputrail")]);
    let symbols: String = files.map(|file| elf("--dyn-syms", &file)).collect();
    let minors = pattern.captures_iter(&symbols).map(|found| found[1].parse::<u32>().unwrap());
    let needed = minors.max().unwrap();
    let version = env!("CARGO_PKG_VERSION");
    assert!(name.contains(&format!("/gputrail-{version}-manylinux_2_{needed}_")), "{name}");

    let page = std::fs::read_to_string(Path::new(ROOT).join("docs/install.md")).unwrap();
    assert!(page.contains(&format!("glibc 2.{OLDEST_GLIBC} or later")));
    let ours = output(isolated("getconf").arg("GNU_LIBC_VERSION"));
    let ours: u32 = ours.trim().split('.').nth(1).unwrap().parse().unwrap();
    assert!(needed <= if ours <= BUILD_GLIBC { OLDEST_GLIBC } else { ours }, "2.{needed}");
}

#[test]
fn the_tarball_works_from_anywhere_through_links() {
    let (prefix, elsewhere) = (&unpacked().1, tempfile::tempdir().unwrap());
    for program in ["gputrail", "gputrail-sim"] {
        let link = elsewhere.path().join(program);
        std::os::unix::fs::symlink(prefix.join("bin").join(program), link).unwrap();
    }
    let run = |arguments: &str| {
        let mut command = isolated(elsewhere.path().join("gputrail"));
        output(command.args(arguments.split(' ')).current_dir(&elsewhere))
    };
    assert!(run("env").contains(prefix.join("libexec/gputrail/libgputrail.so").to_str().unwrap()));
    assert!(run("demo").contains("gemm_bf16"));
    run("record -o hip.pftrace -- ./gputrail-sim serve --vendor hip --seconds 1");
    assert!(run("report hip.pftrace").contains("gemm_bf16"));
}

#[test]
fn an_environment_that_is_not_activated_still_gives_its_cupti() {
    let Some(wheels) = oracles::vendor("cuda-13.1") else { return };
    let environment = tempfile::tempdir().unwrap();
    let python = environment.path().join("lib/python3.12");
    std::fs::create_dir_all(&python).unwrap();
    std::os::unix::fs::symlink(wheels, python.join("site-packages")).unwrap();
    let mut command = alone_in(environment.path());
    command.env("PATH", "").env_remove("HOME").args([
        "counters",
        "--chip",
        "GH100",
        "dram__bytes.sum",
    ]);
    assert!(output(&mut command).contains("1 pass on GH100"));
}

/// The command without its other files, as `cargo install` leaves it.
fn alone_in(prefix: &Path) -> Command {
    // A copy by another process, since a file that one of our threads has open cannot be run.
    let command = prefix.join("bin/gputrail");
    succeed(isolated("install").arg("-D").arg(built("gputrail")).arg(&command));
    isolated(command)
}

#[test]
fn a_command_without_its_library_says_where_it_looked() {
    let directory = tempfile::tempdir().unwrap();
    let prefix = directory.path().canonicalize().unwrap();
    let said = |arguments: &str| {
        let run =
            alone_in(&prefix).args(arguments.split(' ')).current_dir(&prefix).output().unwrap();
        assert_eq!(run.status.code(), Some(1));
        text(&[run.stdout, run.stderr].concat())
    };
    let places = format!("neither {0}/libexec/gputrail nor {0}/bin;", prefix.display());
    for arguments in ["env", "record -- true", "demo", "doctor"] {
        assert!(said(arguments).contains(&places), "{arguments}: {}", said(arguments));
    }
    std::fs::write(prefix.join("bin/libgputrail.so"), "cut short").unwrap();
    assert!(said("doctor").contains("libgputrail.so does not load"));
}

#[test]
fn the_version_is_printed() {
    let expected = format!("gputrail {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(output(gputrail().arg("--version")), expected);
}

#[test]
fn bash_completes_commands_and_options() {
    let script = unpacked().1.join("share/bash-completion/completions/gputrail");
    let complete = r#"source "$0"; COMP_WORDS=(gputrail "$@") COMP_CWORD=$#
        _gputrail gputrail "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    let offered =
        |words: &[&str]| output(isolated("bash").args(["-c", complete]).arg(&script).args(words));
    assert_eq!(offered(&["doc"]), "doctor\n");
    assert_eq!(offered(&["record", "--mem"]), "--memory\n");
    let refused = gputrail().args(["completions", "csh"]).output().unwrap();
    assert!(refused.status.code() == Some(2) && text(&refused.stderr).contains("zsh"));
}
