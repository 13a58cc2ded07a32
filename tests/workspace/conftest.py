from support.sandbox import machine, path_with_broken_bubblewrap  # noqa: F401
