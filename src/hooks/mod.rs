//! What we do when somebody else's statement concerns us.

pub mod utility;
