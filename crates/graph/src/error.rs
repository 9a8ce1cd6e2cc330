//! Why a graph cannot be built or read.

use crate::sqlstate;

/// A fault in a graph or in a builder's argument. Callers match on the wording.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GraphError {
    /// A builder's argument, or the same setting in a hand-written node.
    #[error("{0}")]
    Argument(String),
    /// A builder's operand has a known node type and the wrong shape.
    #[error("Invalid Durofut JSON: {0}")]
    InvalidOperand(String),
    /// A graph has a known node type and the wrong shape.
    #[error("Malformed Durofut JSON: {0}")]
    Malformed(String),
    #[error("Unknown node_type '{0}'")]
    UnknownType(String),
    #[error("Invalid if-then-else: the left side of !> must be \"condition ?> then_branch\"")]
    NotPartialIf,
    #[error("Invalid durable function graph: {path}: {reason}")]
    Tree { path: String, reason: String },
    /// A node lacks a child or its `query`.
    #[error("Invalid durable function graph: {path}: {reason}")]
    Incomplete { path: String, reason: String },
    #[error("Invalid durable function graph: {path}: {reason}")]
    Limit { path: String, reason: String },
    #[error("a stored graph is damaged: {0}")]
    Damaged(String),
}

impl GraphError {
    pub fn sqlstate(&self) -> &'static str {
        match self {
            Self::Incomplete { .. } => sqlstate::CHECK_VIOLATION,
            Self::Limit { .. } => sqlstate::PROGRAM_LIMIT_EXCEEDED,
            Self::Damaged(_) => sqlstate::DATA_CORRUPTED,
            _ => sqlstate::INVALID_PARAMETER_VALUE,
        }
    }

    pub fn hint(&self) -> Option<&'static str> {
        match self {
            Self::NotPartialIf => Some(
                "The operators share one precedence level and associate left. \
                 Put each arm in parentheses: c ?> (a ~> b) !> (d ~> e).",
            ),
            Self::Limit { .. } => {
                Some("Repeat steps with df.for_each, or move some to a child run by df.call.")
            }
            Self::UnknownType(_) | Self::Malformed(_) | Self::InvalidOperand(_) => {
                Some("Build graphs with the df functions and operators, such as df.sql and ~>.")
            }
            _ => None,
        }
    }
}
