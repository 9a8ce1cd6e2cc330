//! Who works on what: the shared-memory roster and the rules that share worker slots.
