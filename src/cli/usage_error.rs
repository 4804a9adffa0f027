//! A call that clap refuses. With `--json` it is reported as every other error is.

use serde_json::json;
use tmpl_base::error::Error;
use tmpl_base::ui::{Ui, Verbosity};

use super::Code;
use super::context::print_json;

pub fn report(refusal: &clap::Error) -> Code {
    // What follows `--` is a guest's command.
    let wants_json = std::env::args_os().skip(1).take_while(|word| word != "--").any(|word| word == "--json");
    if !wants_json || !refusal.use_stderr() {
        refusal.exit();
    }
    let (error, ui) = (as_error(&refusal.to_string()), Ui::new(Verbosity::Quiet));
    ui.error(&error);
    if let Err(unprinted) = print_json(&json!({ "error": error })) {
        ui.error(&unprinted);
    }
    error.kind().exit_code()
}

/// clap's text has the fault in its first paragraph, and its suggestions in lines of their own.
fn as_error(text: &str) -> Error {
    let fault = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
    let error = Error::usage(fault.map(str::trim).collect::<Vec<_>>().join(" "));
    let tips = text.lines().filter_map(|line| line.trim().strip_prefix("tip: "));
    tips.fold(error, Error::hint).hint("`--help` lists the flags")
}
