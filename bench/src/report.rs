//! Prints tables as Markdown, a row as soon as it is measured.

use std::path::Path;
use std::thread;

use crate::measure::Quantity;
use crate::race::Figures;
use crate::runners::{Runner, Tools};
use crate::tables::{Ratio, Table};
use crate::{Result, read};

/// A line that says where the figures come from.
pub fn machine() -> Result<String> {
    let info = read(Path::new("/proc/cpuinfo"))?;
    let model = info.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
    Ok(format!("Measured on {} cores of: {}.", thread::available_parallelism()?, model.unwrap_or("an unnamed CPU")))
}

pub struct Report<'a> {
    table: &'a Table,
    runners: Vec<Runner>,
    /// Each ratio that can be had, with its value for each program that has one.
    ratios: Vec<(&'a Ratio, Vec<(&'a str, f64)>)>,
}

impl<'a> Report<'a> {
    pub fn start(table: &'a Table, tools: &Tools) -> Self {
        let runners = tools.available(table.runners);
        let ratios = table.ratios.iter().filter(|ratio| ratio.of.iter().any(|runner| runners.contains(runner)));
        let ratios: Vec<_> = ratios.map(|ratio| (ratio, Vec::new())).collect();
        let unit = match table.quantity {
            Quantity::Milliseconds => "ms",
            Quantity::Mebibytes => "MiB",
            Quantity::RoundTrips => "round trips",
        };
        println!("\n### {}\n", table.title);
        let headings =
            runners.iter().map(|runner| runner.heading()).chain(ratios.iter().map(|(ratio, _)| ratio.heading));
        print_row(unit, headings.map(String::from));
        println!("|---|{}", "--:|".repeat(runners.len() + ratios.len()));
        Self { table, runners, ratios }
    }

    pub fn add(&mut self, program: &'a str, figures: &Figures) {
        let figure_of = |runner: Runner| figures.iter().find(|(other, _)| *other == runner)?.1;
        let cell = |runner: &Runner| match figures.iter().find(|(other, _)| other == runner) {
            Some((_, figure)) => figure.map_or("fails".into(), rounded),
            None => String::new(),
        };
        let mut cells: Vec<_> = self.runners.iter().map(cell).collect();
        for (ratio, values) in &mut self.ratios {
            let least = ratio.of.iter().filter_map(|&runner| figure_of(runner)).reduce(f64::min);
            let value = least.zip(figure_of(ratio.to)).map(|(of, to)| of / to);
            values.extend(value.map(|value| (program, value)));
            cells.push(times(value));
        }
        print_row(program, cells.into_iter());
    }

    /// Gives the last mean of the first ratio.
    pub fn finish(self) -> Option<f64> {
        let all =
            self.print_means("geometric mean", |values| geometric_mean(values.iter().map(|&(_, value)| Some(value))));
        let headline = self.table.headline;
        if headline.is_empty() {
            return all;
        }
        self.print_means(&format!("of {}", headline.join(", ")), |values| {
            geometric_mean(headline.iter().map(|name| Some(values.iter().find(|(other, _)| other == name)?.1)))
        })
    }

    fn print_means(&self, label: &str, mean: impl Fn(&[(&str, f64)]) -> Option<f64>) -> Option<f64> {
        let means: Vec<_> = self.ratios.iter().map(|(_, values)| mean(values)).collect();
        if means.iter().any(Option::is_some) {
            print_row(label, self.runners.iter().map(|_| String::new()).chain(means.iter().copied().map(times)));
        }
        *means.first()?
    }
}

pub fn print_row(label: &str, cells: impl Iterator<Item = String>) {
    println!("| {label} | {} |", cells.collect::<Vec<_>>().join(" | "));
}

/// `None` if there are no values, or one is missing.
fn geometric_mean(values: impl ExactSizeIterator<Item = Option<f64>>) -> Option<f64> {
    let count = values.len();
    let logarithms = values.map(|value| Some(value?.ln())).sum::<Option<f64>>()?;
    (count > 0).then(|| (logarithms / count as f64).exp())
}

pub fn times(ratio: Option<f64>) -> String {
    ratio.map_or(String::new(), |ratio| format!("{}x", rounded(ratio)))
}

/// Shows three digits, or all those before the point.
pub fn rounded(figure: f64) -> String {
    let decimals = [10.0, 100.0].into_iter().filter(|&bound| figure < bound).count();
    format!("{figure:.decimals$}")
}
