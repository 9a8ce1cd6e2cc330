# Each goal is a command of crates/xtask; `cargo xtask help` lists them all.
#
#   PG_CONFIG  picks the PostgreSQL (default: pg_config on the path)
#   DESTDIR    goes before every installed path
#   PREFIX     holds bin/outlast (default: /usr/local)
#   SEED       and FAULTS are the chaos run's (default: 1 and 100)
#   ARGS       goes to the command, as in `make test ARGS=signal`
#
# Make exports variables from its command line, so xtask reads them from the environment.

GOALS := build install uninstall package demo test test-all chaos bench lint

.PHONY: $(GOALS)
.NOTPARALLEL:

$(GOALS):
	@cargo xtask $@ $(ARGS)
