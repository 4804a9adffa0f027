//! Why a file is an input, or what keeps it from being one.

use serde::Serialize;
use tmpl_base::error::{Place, Result};

use crate::tree::{Omission, ProjectPath, Tree};
use crate::{Chain, Hop, Request, Trace, Widened, entry_points, on_own_stack};

#[derive(Serialize)]
pub struct Why {
    path: ProjectPath,
    input: bool,
    reasons: Vec<Reason>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
enum Reason {
    /// `file` is the path itself or, for a folder, the first of `count` inputs in it.
    Read {
        step: String,
        file: ProjectPath,
        count: usize,
        chain: Chain,
        widened: Option<Widened>,
    },
    /// `code` is the text of the line `by`.
    RuledOut {
        step: String,
        by: Place,
        code: Option<String>,
        chain: Chain,
    },
    Excluded {
        step: String,
        by: Place,
    },
    Ignored {
        step: String,
    },
    Empty {
        step: String,
    },
    Private {
        step: String,
    },
    Missing {
        hints: Vec<String>,
    },
    Unnamed,
}

pub fn why(tree: &Tree, steps: &[(impl AsRef<str>, &Trace)], path: &ProjectPath) -> Result<Why> {
    let mut reasons: Vec<Reason> =
        steps.iter().filter_map(|(step, trace)| read_by(step.as_ref(), trace, path)).collect();
    let input = !reasons.is_empty();
    if !input && tree.entry(path)?.is_none() {
        reasons.push(Reason::Missing { hints: tree.missing(path).report().hints.clone() });
    } else if !input {
        for (step, trace) in steps {
            reasons.extend(kept_out_of(tree, step.as_ref(), trace, path)?);
        }
        reasons.extend(reasons.is_empty().then_some(Reason::Unnamed));
    }
    Ok(Why { path: path.clone(), input, reasons })
}

fn read_by(step: &str, trace: &Trace, path: &ProjectPath) -> Option<Reason> {
    let mut below = trace.inputs.iter().filter(|(input, _)| input.below(path).is_some());
    let (file, input) = below.next()?;
    let (chain, widened) = (input.chain.clone(), input.widened.clone());
    Some(Reason::Read { step: step.into(), file: file.clone(), count: below.count() + 1, chain, widened })
}

fn kept_out_of(tree: &Tree, step: &str, trace: &Trace, path: &ProjectPath) -> Result<Option<Reason>> {
    let step = step.to_owned();
    if let Some((_, omission)) = trace.left_out.iter().find(|(left, _)| path.below(left).is_some()) {
        return Ok(Some(match omission {
            Omission::Ignored => Reason::Ignored { step },
            Omission::Empty => Reason::Empty { step },
            Omission::Private => Reason::Private { step },
        }));
    }
    let Some(request) = &trace.request else { return Ok(None) };
    // The second trace drops `exclude`, so whatever more it takes is due to that.
    let unfiltered = Request { exclude: Vec::new(), strict: false, ..(**request).clone() };
    on_own_stack(|| {
        let mut collector = entry_points::run(tree, &unfiltered, true)?;
        if !request.exclude.is_empty() && collector.role(path).is_some() {
            return Ok(Some(Reason::Excluded { step, by: request.origin.clone() }));
        }
        Ok(collector.ruled_out.remove(path).map(|found| Reason::RuledOut {
            step,
            code: line_at(tree, &found.by),
            by: found.by,
            chain: found.chain,
        }))
    })
}

fn line_at(tree: &Tree, place: &Place) -> Option<String> {
    let bytes = tree.read(&ProjectPath::new(&place.file)?).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let line = text.lines().nth((place.line as usize).checked_sub(1)?)?;
    Some(console::truncate_str(line.trim(), 72, "…").into())
}

impl Why {
    pub fn lines(&self) -> Vec<String> {
        let heading = (!self.input).then(|| format!("{} is not an input:", self.path));
        heading.into_iter().chain(self.reasons.iter().flat_map(|reason| reason.lines(&self.path))).collect()
    }
}

impl Reason {
    fn lines(&self, path: &ProjectPath) -> Vec<String> {
        let (first, rest) = match self {
            Self::Read { step, file, count, chain, widened } => {
                let first = match count {
                    _ if file == path => format!("{path} is an input of {step}:"),
                    1 => format!("{path} holds {file}, an input of {step}:"),
                    _ => format!("{path} holds {count} inputs of {step}, such as {file}:"),
                };
                let widened = widened.iter().map(|Widened { place, pattern, because }| {
                    format!("  widened to `{pattern}` by {place}: {because}")
                });
                (first, chain_lines(chain, "  ").into_iter().chain(widened).collect())
            }
            Self::RuledOut { step, by, code, chain } => {
                let code = code.as_ref().map(|code| format!(" (`{code}`)")).unwrap_or_default();
                let first = format!("  in {step}, {by}{code} rules out the branch that would read it:");
                (first, chain_lines(chain, "    "))
            }
            Self::Excluded { step, by } => {
                (format!("  {step} would read it, but the `exclude` at {by} drops it"), Vec::new())
            }
            Self::Ignored { step } => (
                format!("  {step} reaches it by a glob or a folder, but git ignores it"),
                vec!["  name it outright, or add it to git".into()],
            ),
            Self::Empty { step } => (
                format!("  {step} reaches it by a glob or a folder, but git keeps no empty folder"),
                vec!["  name it outright, or put a `.gitkeep` in it".into()],
            ),
            Self::Private { step } => (
                format!(
                    "  only a guess in {step} reaches it, and it is untracked and only its owner may read it"
                ),
                vec!["  name it in `inputs`, or add it to git".into()],
            ),
            Self::Missing { hints } => {
                ("  it does not exist".into(), hints.iter().map(|hint| format!("  {hint}")).collect())
            }
            Self::Unnamed => ("  nothing that runs names it".into(), Vec::new()),
        };
        [vec![first], rest].concat()
    }
}

fn chain_lines(chain: &Chain, indent: &str) -> Vec<String> {
    let hops = chain.hops();
    let width = hops.iter().map(|hop| hop.place.to_string().len()).max().unwrap_or(0);
    let line =
        |Hop { place, verb, object }: &Hop| format!("{indent}{:width$}  {verb} {object}", place.to_string());
    hops.into_iter().map(line).collect()
}
