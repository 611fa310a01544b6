//! `gputrail open`: hands one file to the Perfetto UI, which runs in the browser and uploads nothing.

use crate::messages::say;
use crate::output::placing;
use anyhow::{Context, Result, anyhow, ensure};
use gputrail_cli::import::journal;
use std::fs::File;
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tiny_http::{Header, Method, Request, Response, Server};

const PLUGINS: &str = "com.meta.GpuCompute,dev.perfetto.GpuByProcess";

#[derive(clap::Args)]
pub struct Options {
    /// A trace, or an archive from `merge`
    file: PathBuf,
    /// Only print the address
    #[arg(long)]
    no_browser: bool,
    /// The port to listen on. ui.perfetto.dev may fetch only from 9001
    #[arg(long, default_value_t = 9001, value_name = "N")]
    port: u16,
    /// Where the Perfetto UI is
    #[arg(long, default_value = "https://ui.perfetto.dev", value_name = "URL", value_parser = parse_address)]
    ui: String,
}

fn parse_address(text: &str) -> Result<String, &'static str> {
    let rest = text.strip_prefix("https://").or(text.strip_prefix("http://"));
    let is_plain =
        |rest: &str| !rest.is_empty() && rest.chars().all(|letter| letter.is_ascii_graphic());
    if rest.is_some_and(is_plain) {
        Ok(text.trim_end_matches('/').to_owned())
    } else {
        Err("an address such as https://ui.perfetto.dev is needed")
    }
}

pub fn run(options: &Options) -> Result<()> {
    let Options { file, port, .. } = options;
    let open = || File::open(file).with_context(|| format!("cannot open {}", file.display()));
    ensure!(
        open()?.metadata()?.is_file(),
        "{} is not a file; `gputrail report` on a directory says which of its files to open",
        file.display()
    );
    // The UI reads more formats than gputrail does, so the file is offered all the same.
    if !placing::holds_trace(file) || journal::is_named(file) {
        say(format!("{} is no trace, archive or profile, so the UI may refuse it", file.display()));
    }
    let server = Server::http((Ipv4Addr::LOCALHOST, *port)).map_err(|error| {
        anyhow!("cannot listen on 127.0.0.1:{port}: {error}; another `gputrail open` or a trace processor may be there")
    })?;
    let path = secret_path(file);
    let address = format!(
        "{}/#!/?url=http://{}{path}&enablePlugins={PLUGINS}",
        options.ui,
        server.server_addr()
    );
    writeln!(std::io::stdout(), "{address}")?;
    if options.no_browser || !start_browser(&address) {
        say("open that address in a browser; from another machine, forward the port first");
    }
    let origin = options.ui.splitn(4, '/').take(3).collect::<Vec<_>>().join("/");
    loop {
        let request = server.recv()?;
        if answer(request, &path, &origin, open)? {
            say(format!("the browser has {}", file.display()));
            return Ok(());
        }
    }
}

/// Every user of the machine can reach the port, so the path is one that they cannot guess.
fn secret_path(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let name =
        name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !".-".contains(letter), "_");
    format!("/{:016x}/{name}", gputrail_protocol::host::identity::random())
}

/// True once the file has been sent.
fn answer(
    request: Request,
    path: &str,
    origin: &str,
    open: impl Fn() -> Result<File>,
) -> Result<bool> {
    let is_ours = request.url() == path;
    let sends_file = is_ours && *request.method() == Method::Get;
    let mut response = match request.method() {
        // In one piece, so that the UI knows the length and can show its progress.
        Method::Get | Method::Head if is_ours => {
            Response::from_file(open()?).with_chunked_threshold(usize::MAX).boxed()
        }
        Method::Options if is_ours => Response::empty(204).boxed(),
        _ => Response::empty(404).boxed(),
    };
    for (name, value) in [
        ("Access-Control-Allow-Origin", origin),
        ("Access-Control-Allow-Private-Network", "true"),
        ("Cache-Control", "no-store"),
    ] {
        response.add_header(
            Header::from_bytes(name, value).map_err(|()| anyhow!("{value} cannot be a header"))?,
        );
    }
    Ok(request.respond(response).is_ok() && sends_file)
}

fn start_browser(address: &str) -> bool {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    // With no display, xdg-open would start a text browser in this terminal.
    let on_desktop = || set("DISPLAY").or(set("WAYLAND_DISPLAY")).map(|_| "xdg-open".into());
    set("BROWSER").or_else(on_desktop).is_some_and(|browser| {
        let mut command = Command::new(browser);
        command.arg(address).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().is_ok()
    })
}
