//! Events in, steps and stalls out. Knows no file format, clock or thread.
