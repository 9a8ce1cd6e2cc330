//! The libcurl event loop, egress policy and request signing.
