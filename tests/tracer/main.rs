//! The tracer, through `tmpl trace`. No test here needs privileges or the network.

mod idioms;
mod support;
