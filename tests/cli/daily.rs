//! Mistakes of every day, and what tmpl says to them.
