//! `with gputrail.capture(path):`, from the module in `python/`. `.ci/wheel` tries it as installed.

use crate::support::host::{Finished, Host, INJECTION_VARIABLES, Vendor, compile_library};
use crate::support::trace::Trace;
use crate::support::{ROOT, built, oracles};

on_both_vendors!(
    a_block_is_recorded_whole_and_alone,
    a_program_that_has_not_started_its_gpu_needs_no_variables,
    a_gpu_that_started_without_the_library_is_an_error_that_says_what_to_do,
);

const PRELUDE: &str = "
import ctypes, gputrail, os, sys
gpu = ctypes.CDLL(sys.argv[1])
def steps(count):
    for _ in range(count):
        gpu.step()
    gpu.wait_for_gpu()
";

fn python(vendor: Vendor, program: &str) -> Option<Host> {
    let path = format!("{}:{}", built("").display(), std::env::var("PATH").unwrap());
    let host = Host::new(vendor, oracles::python()?).dormant();
    let host = host.env("PATH", path).env("PYTHONPATH", format!("{ROOT}/python"));
    Some(host.args(["-B", "-c", &[PRELUDE, program].concat()]).args([compile_library("steps.c")]))
}

fn trace(run: &Finished, name: &str) -> Trace {
    Trace(run.directory.path().join(name))
}

fn a_block_is_recorded_whole_and_alone(vendor: Vendor) {
    let program = "
gpu.open_gpu()
steps(3)
with gputrail.capture('-a b.pftrace') as first:
    steps(50)
    # A child that outlives the block holds the recorder's pipes.
    wait, release = os.pipe()
    if os.fork() == 0:
        os.close(release)
        os._exit(len(os.read(wait, 1)))
steps(4)
try:
    with gputrail.capture(first.path) as second:
        steps(7)
        raise KeyError
except KeyError:
    print(first.path.name, second.path.name, sep='|')
try:
    with gputrail.capture('nowhere/a.pftrace'):
        print('the block ran')
except gputrail.CaptureError as error:
    print('does not exist' in str(error))
";
    let Some(host) = python(vendor, program) else { return };
    let run = host.run_alone("");
    assert_eq!(run.stdout, "-a b.pftrace|-a b.2.pftrace\nTrue\n", "{}", run.stderr);
    trace(&run, "-a b.pftrace").expect_launches(50);
    trace(&run, "-a b.2.pftrace").expect_launches(7);
}

fn a_program_that_has_not_started_its_gpu_needs_no_variables(vendor: Vendor) {
    let program = "
with gputrail.capture('a.pftrace'):
    gpu.open_gpu()
    steps(9)
";
    let Some(host) = python(vendor, program) else { return };
    let run = host.without(&INJECTION_VARIABLES).run_alone("").said(&["wrote a.pftrace"]);
    trace(&run, "a.pftrace").expect_launches(9);
    trace(&run, "a.pftrace").expect("select count(*) from tx", "9");
}

fn a_gpu_that_started_without_the_library_is_an_error_that_says_what_to_do(vendor: Vendor) {
    let program = "
gpu.open_gpu()
with gputrail.capture('a.pftrace'):
    print('the block ran')
";
    let Some(host) = python(vendor, program) else { return };
    let run = host.without(&INJECTION_VARIABLES).run_alone("");
    let error = run.stderr.lines().last().unwrap();
    assert!(error.contains("CaptureError") && error.contains("gputrail env"), "{}", run.stderr);
    assert_eq!(run.stdout, "");
}

#[test]
fn a_block_does_not_run_while_another_profiler_has_the_gpu() {
    let program = "
gpu.open_gpu()
with gputrail.capture('a.pftrace'):
    print('the block ran')
";
    let Some(host) = python(Vendor::Cuda, program) else { return };
    let run = host.env("GPUTRAIL_SIM", "held").run_alone("");
    let error = run.stderr.lines().last().unwrap();
    assert!(error.contains("CaptureError") && error.contains("CUPTI"), "{}", run.stderr);
    assert_eq!(run.stdout, "");
}
