\echo Use "ALTER EXTENSION pg_outlast UPDATE" to load this file. \quit
