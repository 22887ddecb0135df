"""Runs generated code: loading, the code cache, the native entry, the thread pool and the driver."""
