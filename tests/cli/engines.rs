//! Stories on a current Docker Engine.
