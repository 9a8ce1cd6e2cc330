//! The workflow graph: its text form, validation and explanation.
