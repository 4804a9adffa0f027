//! The fork that is proved is the one that ships.

mod bases;
mod failed;
mod indexes;
mod start;
mod users;
mod variables;
