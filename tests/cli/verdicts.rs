//! A command is green only for what it has checked.
