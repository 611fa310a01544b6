//! `gputrail counters`: what a GPU can count, by the library's own rules for names.

use super::probe;
use crate::messages::say;
use anyhow::{Result, anyhow, ensure};
use comfy_table::{Table, presets};
use gputrail::facade::{Chip, amd, nvidia};
use gputrail_cli::render::json;
use gputrail_model::counters::catalogue::{Catalogue, Family, MAX_COUNTERS};
use gputrail_model::counters::request::CounterRequest;
use gputrail_model::counters::{Counter, Mode};
use gputrail_model::units::counted;
use serde::{Deserialize, Serialize};
use std::fmt::Write;
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Options {
    /// A chip such as GH100, which needs no GPU, or one of this machine's such as gfx942
    #[arg(long, value_name = "NAME")]
    chip: Option<String>,
    /// List those for periodic sampling, and not those for kernels
    #[arg(long)]
    sample: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Names and globs, as `record --counters` takes them; "default" stands for its defaults
    #[arg(value_name = "GLOB")]
    globs: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Listing {
    chip: String,
    counters: Vec<Row>,
    /// For all that the globs match. None without globs, or if that is too many to record.
    passes: Option<usize>,
    defaults: Vec<String>,
    default_passes: Option<usize>,
    warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Row {
    name: String,
    /// The name needs one of these after it, if there are any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    suffixes: Vec<String>,
    unit: String,
    description: String,
    block: String,
    expression: Option<String>,
    instances: Option<u64>,
}

fn row(catalogue: &Catalogue, family: &Family, suffixes: &[&str]) -> Row {
    let unit = (catalogue.dialect.unit)(family, suffixes[0]).symbol();
    let (name, suffixes) = match suffixes {
        [only] => ([&family.name, *only].concat(), Vec::new()),
        _ => (family.name.clone(), suffixes.iter().map(ToString::to_string).collect()),
    };
    Row {
        name,
        suffixes,
        unit: if unit.is_empty() { &family.dimension } else { unit }.to_owned(),
        description: family.description.clone(),
        block: family.block.clone(),
        expression: family.expression.clone(),
        instances: family.instances,
    }
}

fn resolve(catalogue: &Catalogue, chip: &dyn Chip, names: Vec<String>) -> Vec<Arc<Counter>> {
    catalogue.resolve(chip.name(), &CounterRequest { names, ..Default::default() }, drop)
}

/// What one glob stands for.
struct Matches {
    rows: Vec<Row>,
    /// How many counters the glob matches. None if it names a family, and so none that can be recorded.
    count: Option<usize>,
}

fn look_up(catalogue: &Catalogue, chip: &dyn Chip, glob: &str) -> Option<Matches> {
    let found: Vec<_> = catalogue.matching(glob).collect();
    if !found.is_empty() {
        let rows = found.iter().map(|(family, suffixes)| row(catalogue, family, suffixes));
        let count = found.iter().map(|(_, suffixes)| suffixes.len()).sum();
        return Some(Matches { rows: rows.collect(), count: Some(count) });
    }
    // The catalogue does not list a reduction that is only implied, such as AMD's `_sum`.
    if let Some(implied) = resolve(catalogue, chip, vec![glob.into()]).pop() {
        let family = catalogue.families.iter().find(|family| family.source == implied.source)?;
        let row = Row { name: implied.name.text().into(), ..row(catalogue, family, &[""]) };
        return Some(Matches { rows: vec![row], count: Some(0) });
    }
    let family = catalogue.families.iter().find(|family| family.name.eq_ignore_ascii_case(glob))?;
    let suffixes: Vec<_> = family.suffixes.iter().map(String::as_str).collect();
    Some(Matches { rows: vec![row(catalogue, family, &suffixes)], count: None })
}

fn list(chip: &dyn Chip, typed: &[String]) -> Result<Listing, String> {
    let catalogue = chip.catalogue()?;
    let defaults = resolve(&catalogue, chip, Vec::new());
    let default_names: Vec<_> =
        defaults.iter().map(|counter| counter.name.text().to_owned()).collect();
    let mut globs = Vec::new();
    for glob in typed {
        if glob.eq_ignore_ascii_case("default") {
            globs.extend(default_names.iter().cloned());
        } else {
            globs.push(glob.clone());
        }
    }
    // Passes are worked out only for a set of counters that the user has named, and could record.
    let mut set_size = Some(0);
    if globs.is_empty() {
        globs.push("*".into());
        set_size = None;
    }
    let mut counters = Vec::new();
    let mut warnings = Vec::new();
    for glob in &globs {
        match look_up(&catalogue, chip, glob) {
            Some(Matches { rows, count }) => {
                counters.extend(rows);
                set_size = set_size.zip(count).map(|(size, count)| size + count);
            }
            None => warnings.push(catalogue.unknown(chip.name(), glob)),
        }
    }
    let mut passes_of = |set: &[Arc<Counter>]| match chip.passes(set) {
        Ok(passes) => Some(passes),
        Err(why) => {
            warnings.push(why);
            None
        }
    };
    let is_a_set = !counters.is_empty() && set_size.is_some_and(|size| size <= MAX_COUNTERS);
    let passes = if is_a_set { passes_of(&resolve(&catalogue, chip, globs)) } else { None };
    let default_passes = passes_of(&defaults);
    Ok(Listing {
        chip: chip.name().into(),
        counters,
        passes,
        defaults: default_names,
        default_passes,
        warnings,
    })
}

/// The chip of this name, or else the machine's first. With it come the names of all that were found.
fn find(name: Option<&str>, mode: Mode) -> Result<(Box<dyn Chip>, Vec<String>), String> {
    let mut chips = match name {
        Some(name) if !name.to_lowercase().starts_with("gfx") => vec![nvidia::named_chip(name, mode)?],
        Some(_) => amd::local_chips(mode)?,
        None => nvidia::local_chips(mode).or_else(|nvidia| {
            amd::local_chips(mode).map_err(|amd| {
                format!("there is no GPU to ask ({nvidia}, and {amd}); for NVIDIA, name one as in --chip GH100")
            })
        })?,
    };
    let mut names: Vec<_> = chips.iter().map(|chip| chip.name().to_owned()).collect();
    let position =
        names.iter().position(|known| name.is_none_or(|name| known.eq_ignore_ascii_case(name)));
    names.sort();
    names.dedup();
    let position = position.ok_or_else(|| {
        format!("AMD lists counters only for a GPU that is present: {}", names.join(", "))
    })?;
    Ok((chips.swap_remove(position), names))
}

pub fn run(options: &Options) -> Result<String> {
    let mode = if options.sample { Mode::Periodic } else { Mode::PerKernel };
    let globs = gputrail_protocol::settings::words(&options.globs.join(" "));
    let listed = probe::apart(|| {
        let (chip, all) = find(options.chip.as_deref().map(str::trim), mode)?;
        let mut listing = list(&*chip, &globs)?;
        if options.chip.is_none() && all.len() > 1 {
            listing
                .warnings
                .push(format!("this machine has {}; --chip chooses", all.join(" and ")));
        }
        Ok::<_, String>(listing)
    });
    let advice = "with no driver, only the libcupti of CUDA 12.6 to 13.1 answers; put one in LD_LIBRARY_PATH";
    let listing = listed
        .map_err(|how| anyhow!("the vendor's library was asked, and {how}; {advice}"))?
        .map_err(|why| anyhow!(why))?;
    ensure!(!listing.counters.is_empty(), "{}", listing.warnings.join("; "));
    for warning in &listing.warnings {
        say(warning);
    }
    Ok(if options.json { json::render(&listing)? } else { render(&listing, mode) })
}

fn render(listing: &Listing, mode: Mode) -> String {
    let has_instances = listing.counters.iter().any(|row| row.instances.is_some());
    let mut table = Table::new();
    let columns = |[name, unit, block, instances, description]: [String; 5]| {
        if has_instances {
            vec![name, unit, block, instances, description]
        } else {
            vec![name, unit, description]
        }
    };
    table.load_preset(presets::NOTHING).set_header(columns(
        ["Counter", "Unit", "Block", "Instances", "Description"].map(str::to_owned),
    ));
    for row in &listing.counters {
        let name =
            if row.suffixes.is_empty() { row.name.clone() } else { format!("{}.*", row.name) };
        let expression = row
            .expression
            .as_ref()
            .map(|expression| format!(" = {expression}"))
            .unwrap_or_default();
        let instances = row.instances.map(|count| count.to_string()).unwrap_or_default();
        table.add_row(columns([
            name,
            row.unit.clone(),
            row.block.clone(),
            instances,
            row.description.clone() + &expression,
        ]));
    }
    let mut text = table.trim_fmt() + "\n\n";
    if let [Row { suffixes, .. }] = &listing.counters[..]
        && !suffixes.is_empty()
    {
        let _ = writeln!(text, "Its suffixes: {}\n", suffixes.join(" "));
    } else if listing.counters.iter().any(|row| !row.suffixes.is_empty()) {
        text += "A name that ends in .* needs a suffix; give that name alone to see them.\n";
    }
    let passes = |count| counted(count as u64, "pass", "passes");
    if let Some(count) = listing.passes {
        let limit = if mode == Mode::Periodic && count > 1 { ", and a sample is one" } else { "" };
        let _ = writeln!(text, "These need {} on {}{limit}.", passes(count), listing.chip);
    }
    if let Some(count) = listing.default_passes {
        let _ = writeln!(
            text,
            "The {} defaults need {} on {}.",
            listing.defaults.len(),
            passes(count),
            listing.chip
        );
    }
    text
}
