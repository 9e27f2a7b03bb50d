"""The shipped configs, importable as `rlx.conf`."""
