//! The fork that is proved is the one that ships.

mod indexes;
mod users;
