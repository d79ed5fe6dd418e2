//! A bar chart of the median time, CPU and memory that one pool and one set take to come up.

use crate::measurement::{Measurement, Outcome, Usage};
use crate::plan::{Contender, Step, Workload};
use crate::results::Runs;
use crate::table::{percentile, short, title};

const LABELS: usize = 150;
const PANEL: usize = 210;
const LONGEST_BAR: f64 = 150.0;
const LINE: usize = 20;

type Figure = fn(&Measurement) -> Option<f64>;

const PANELS: [(&str, Figure); 3] = [
    ("Seconds", seconds),
    ("CPU seconds", |run| Some(controller(run)?.cpu_seconds)),
    ("Peak MiB", |run| Some(controller(run)?.peak_mib)),
];

fn seconds(run: &Measurement) -> Option<f64> {
    match run.outcome {
        Outcome::Took(seconds) | Outcome::Unfinished { seconds, .. } => Some(seconds),
        _ => None,
    }
}

fn controller(run: &Measurement) -> Option<&Usage> {
    run.cost.processes.get(run.contender.process()).filter(|_| run.contender != Contender::Floor)
}

pub(crate) fn of(runs: &Runs) -> String {
    let is_shown = |run: &Measurement| {
        run.step == Step::Up && matches!(run.workload, Workload::Pool | Workload::Set)
    };
    let rows: Vec<_> = runs.values().filter(|runs| runs.iter().all(is_shown)).collect();
    let median = |runs: &[Measurement], figure: Figure| {
        Some(percentile(&mut runs.iter().map(figure).collect::<Option<Vec<_>>>()?, 50))
    };
    let text = |x: usize, y: usize, style: &str, text: &str| {
        format!("<text x=\"{x}\" y=\"{y}\"{style}>{text}</text>\n")
    };
    let (bold, mut body, mut y, mut heading) =
        (" font-weight=\"bold\"", String::new(), 0, String::new());
    for runs in &rows {
        let (first, unfinished) =
            (&runs[0], runs.iter().any(|run| matches!(run.outcome, Outcome::Unfinished { .. })));
        if heading != title(first) {
            (heading, y) = (title(first), y + LINE * 3 / 2);
            body += &text(10, y, bold, &heading);
            for (panel, (name, _)) in PANELS.iter().enumerate() {
                body += &text(LABELS + panel * PANEL, y, bold, name);
            }
        }
        y += LINE;
        body += &text(10, y, "", first.contender.label());
        let colour = if first.contender == Contender::Poolwright { "#1b7f5c" } else { "#9aa3ad" };
        for (panel, (_, figure)) in PANELS.into_iter().enumerate() {
            let Some(value) = median(runs, figure) else { continue };
            let most = rows.iter().filter_map(|runs| median(runs, figure)).fold(value, f64::max);
            let (x, width) = (LABELS + panel * PANEL, (LONGEST_BAR * value / most).ceil() as usize);
            let top = y - 11;
            body += &format!(
                "<rect x=\"{x}\" y=\"{top}\" width=\"{width}\" height=\"13\" fill=\"{colour}\"/>\n"
            );
            let over = if unfinished { "&gt; " } else { "" };
            body += &text(x + width + 5, y, "", &format!("{over}{}", short(value)));
        }
    }
    let (width, height) = (LABELS + PANELS.len() * PANEL, y + LINE);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{body}</svg>\n"
    )
}
