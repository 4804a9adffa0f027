//! Nothing hangs, input past a limit is refused before any work, and large projects stay affordable.

mod growth;
mod refusals;
mod size;
mod waits;
