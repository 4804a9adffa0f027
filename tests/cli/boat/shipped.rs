//! The shipped `linux` on a machine that is dressed as boat's.
