//! An edit of any key has the effect that a build from nothing has.
