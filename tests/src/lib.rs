//! Tests of the extension on real clusters.
