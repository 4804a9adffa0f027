//! `status` as a comment on a pull request.

use tmpl_base::ui::count;
use tmpl_engine::State;

use super::{Row, one_line};

const REASON_LINES: usize = 12;

/// With `since`, the rows are the affected templates alone.
pub fn status(rows: &[Row], removed: &[String], since: Option<&str>) -> Vec<String> {
    let heading = match (since, rows.len() + removed.len()) {
        (Some(commit), 0) => format!("No template is affected since {commit:.12}"),
        (Some(commit), all) => format!("{} affected since {commit:.12}", count(all, "template")),
        (None, all) => {
            format!(
                "{}, {} to do",
                count(all, "template"),
                rows.iter().filter(|row| row.due.is_some() || row.state == State::Broken).count()
            )
        }
    };
    let mut lines = vec![format!("### {heading}"), String::new()];
    for row in rows {
        let build = row.build.map(|build| format!(" (published: `{build}`)")).unwrap_or_default();
        lines.push(format!("- **{}** is {}{build}", code(row.name), row.state));
        let reasons: Vec<_> = row.reasons.iter().flat_map(|reason| reason.outline(1)).collect();
        let item = |(depth, text): &(usize, String)| format!("{}- {}", "  ".repeat(*depth), code(text));
        lines.extend(reasons.iter().take(REASON_LINES).map(item));
        if reasons.len() > REASON_LINES {
            lines.push(format!("  - and {} more", reasons.len() - REASON_LINES));
        }
    }
    lines.extend(removed.iter().map(|name| format!("- **{}** is removed", code(name))));
    lines
}

/// A code span, since escapes would not keep a forge from making links of `@name` and `#1`.
fn code(text: &str) -> String {
    let text = one_line(text);
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, gap) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    format!("{fence}{gap}{text}{gap}{fence}")
}
