//! What a FUSE request is for, by the system call that waits for its answer.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use fuser::Request;
use tmpl_model::reads::Access;
use tmpl_sys::PausedCall;

use super::calls::{Effect, Operand};
use super::{caller, calls};

fn operands(request: &Request) -> Option<(PausedCall, impl Iterator<Item = Operand>)> {
    let call = caller::blocked_call(request.pid() as i32)?;
    let operands = calls::operands(&call).ok()?;
    Some((call, operands.into_iter().flatten()))
}

/// Whether that is all that the waiting call does.
pub fn is_for(request: &Request, access: Access) -> bool {
    let effects = Vec::from_iter(operands(request).into_iter().flat_map(|(_, all)| all).map(|it| it.effect));
    effects == [Effect::Plain(access)]
}

/// The operand of the waiting call whose path has `name` in it, and that path. A link may have led here instead.
pub fn operand_naming(request: &Request, name: &OsStr) -> Option<(Operand, Vec<u8>)> {
    let (call, operands) = operands(request)?;
    let mut named = operands.filter_map(|operand| Some((operand, caller::path(&call, operand.path?).ok()??)));
    named.find(|(_, path)| path.split(|&byte| byte == b'/').any(|other| other == name.as_bytes()))
}
