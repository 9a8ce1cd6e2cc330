//! The workflow state machine, templating and time arithmetic.
