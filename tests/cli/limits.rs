//! Every wait has a bound, and every limit is met quickly.
