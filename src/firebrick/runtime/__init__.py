"""Runs generated code: loading, the code cache, the native entry, the thread pool and the driver.
Importing it on a platform where that cannot work is an error."""

from firebrick.runtime.platforms import check_platform

check_platform()
